"""What several test files need."""

import subprocess
import sys
from pathlib import Path

import numpy as np

REFERENCE = Path(__file__).parent / "reference"
COMMAND = [sys.executable, "-P", "-m", "gossiplab.orchestration"]


def gossiplab(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def assert_same_bits(one, other):
    assert one.state.keys() == other.state.keys()
    for name, array in one.state.items():
        assert array.shape == other.state[name].shape, name
        assert np.ascontiguousarray(array).tobytes() == np.ascontiguousarray(other.state[name]).tobytes(), name
    assert one.metrics.equals(other.metrics)
