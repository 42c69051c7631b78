import subprocess
import sys

import pytest

SCRIPT = """
import re, sys
from gossiplab.orchestration import run
scenario = {
    "agents": 12,
    "rounds": int(sys.argv[2]),
    "network": {"graph": "ring", "schedule": {"kind": "dropout", "probability": 0.3}},
    "problem": {"kind": "logistic", "l2": 0.1, "stream": "sticky"},
    "algorithm": {"step": {"kind": "inverse_sqrt", "scale": 0.1}},
    "record": {"random_stop": True},
}
run(scenario, sys.argv[1], group_size=sys.argv[3] if sys.argv[3] == "auto" else 6, report=False)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])  # ru_maxrss starts from the parent's
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("few", "many", "placement"), [(10**5, 10**7, "auto"), (20_000, 200_000, "sockets")])
def test_memory_is_flat_in_the_rounds(tmp_path, few, many, placement):
    def peak(name, rounds):
        return int(
            subprocess.check_output([sys.executable, "-P", "-c", SCRIPT, tmp_path / name, str(rounds), placement])
        )

    peak("compile", 10)
    short, long = peak("short", few), peak("long", many)
    print(short, long)
    assert long < 1.03 * short
