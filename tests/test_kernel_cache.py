import os
import subprocess
import sys

PIECE = """
from gossiplab.network.stages import piece

@piece
def factor():
    return {}
"""
SCRIPT = """
import sys
import numpy as np
from gossiplab.network.stages import Stage
from callee import factor

def scaling(constant):
    def kernel(round, first, last, out):
        out[0] = factor() * constant
    return kernel

for constant in map(float, sys.argv[1:]):
    Stage(scaling(constant), out=(out := np.zeros(1)))(0, 0, 1)
    print(out[0])
"""


def test_a_shared_cache_never_serves_another_kernel_or_old_arithmetic(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def results(factor, *orders):
        (tmp_path / "callee.py").write_text(PIECE.format(factor))
        command = [sys.executable, "-B", tmp_path / "script.py"]
        processes = [subprocess.Popen([*command, *order], env=environment, stdout=subprocess.PIPE) for order in orders]
        return [list(map(float, process.communicate(timeout=200)[0].split())) for process in processes]

    assert results(10, "123", "321") == [[10, 20, 30], [30, 20, 10]]
    written = {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.nb?")}
    assert results(10, "213") == [[20, 10, 30]]
    assert written and written == {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.nb?")}
    assert results(11, "1") == [[11]]
