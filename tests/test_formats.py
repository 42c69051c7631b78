"""Folders that earlier releases wrote still open and resume. Each is a sweep, stopped in its second cell.

To store the one of a new format: python tests/test_formats.py
"""

import contextlib
import os
import shutil
import signal
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from polars.testing import assert_frame_equal

from gossiplab.analysis import load
from gossiplab.analysis.folder import FORMAT
from gossiplab.analysis.report import write_report
from gossiplab.orchestration import resume, run
from gossiplab.orchestration.host import Host

STORED = Path(__file__).parent / "formats"
# As many kinds of state as one run can have.
SCENARIO = {
    "agents": 3,
    "rounds": 60,
    "replicates": 2,
    "network": {
        "graph": "ring",
        "schedule": {"kind": "bursts", "failure": 0.2, "recovery": 0.5},
        "faults": {"loss": 0.1, "delay": {"kind": "random", "maximum": 1}, "slow": 0.1},
    },
    "problem": {"kind": "logistic", "l2": 0.1, "stream": "shuffled", "data": {"kind": "gaussian", "rows": 4}},
    "algorithm": {"kind": "push_diging", "step": 0.01, "richardson_romberg": True},
    "record": {"points": 8, "random_stop": True},
    "sweep": {"seed": [1, 2]},
}


def require_close(one, other):
    """To rounding, since the stored folder may be from another kind of CPU."""
    assert_frame_equal(one.metrics, other.metrics.select(one.metrics.columns))
    for name in one.state.keys() - {"series"}:
        np.testing.assert_allclose(one.state[name], other.state[name], rtol=0, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_folder_opens_and_resumes_to_the_run_of_its_settings(go, tmp_path, version):
    folder = shutil.copytree(STORED / str(version), tmp_path / "stored")
    stored, fresh = load(folder), go(folder / "scenario.toml")
    assert [cell.status for cell in stored.runs] == ["finished", "interrupted"]
    require_close(stored.runs[0], fresh.runs[0])
    assert "interrupted" in write_report(stored).read_text()
    require_close(resume(folder, report=False).runs[1], fresh.runs[1])
    for one, other in zip(resume(folder, 120, report=False).runs, go(SCENARIO, {"rounds": 120}).runs, strict=True):
        np.testing.assert_allclose(one.state["final"], other.state["final"], rtol=0, atol=1e-10)


def store():
    advance, passes = Host.advance, []

    async def signalled(self, start, stop, names):
        passes.extend([start] * (start <= 45 < stop))
        if len(passes) == 2 and start == passes[-1]:
            os.kill(os.getpid(), signal.SIGTERM)
        return await advance(self, start, stop, names)

    quietly = contextlib.suppress(KeyboardInterrupt)
    with patch.object(Host, "advance", signalled), patch("socket.gethostname", return_value="laptop"), quietly:
        run(SCENARIO, STORED / str(FORMAT), report=False)
    for lock in STORED.rglob(".lock"):
        lock.unlink()


if __name__ == "__main__":
    store()
