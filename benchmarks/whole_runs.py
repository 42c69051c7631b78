"""Targets on whole commands: start-up, the cost of recording, growth with size, and memory."""

import compileall
import subprocess
import sys
import tempfile
from pathlib import Path

import product
import tomli_w
from baselines import WORKLOADS, Workload, with_numpy

COMMAND = [sys.executable, "-P", "-m", "gossiplab.orchestration"]


# A child's peak memory starts from its parent's, so a small process stands between.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def timed(*command):
    """The seconds that a command takes, and its peak memory in bytes."""
    return tuple(map(float, subprocess.check_output([sys.executable, "-c", MEASURE, *command]).split()))


def run(scenario, *options, repeats=1):
    """Through the command line, after a short run that fills the kernel cache."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "scenario.toml")).write_text(tomli_w.dumps(scenario))
        warming = ["--set", "rounds=4", "--set", f"agents={min(scenario['agents'], 2000)}", "--no-report"]
        warming += ["--set", "sweep={}"]
        timed(*COMMAND, "run", path, "--out", Path(folder, "warm"), *warming)
        return min(timed(*COMMAND, "run", path, "--out", Path(folder, str(n)), *options) for n in range(repeats))


def by_default(w):
    return product.scenario(w) | {"record": {}}


def start_up():
    """With the package's bytecode in place, as after `pip install`."""
    for part in "network", "agents", "analysis", "orchestration":
        compileall.compile_dir(Path(__file__).parent.parent / part, quiet=1)
    imports = min(timed(sys.executable, "-c", "import numba, scipy.sparse, networkx, polars") for _ in range(5))
    return run(by_default(WORKLOADS["single"]._replace(rounds=10)), "--no-report", repeats=5)[0] / imports[0]


def sweep():
    """200 small cells, with their metrics, theory and folders, over plain NumPy that only steps them."""
    w = WORKLOADS["single"]._replace(rounds=2000)
    axes = {"seed": list(range(20)), "algorithm.step": [step / 100 for step in range(1, 11)]}
    plain = 200 * w.agents * w.rounds / with_numpy(w._replace(rounds=10 * w.rounds))
    return run(by_default(w) | {"sweep": axes}, "--no-report")[0] / plain


def recording(name):
    """Default recording over none, on a run of ten seconds."""
    w = WORKLOADS[name]
    w = w._replace(rounds=int(10 * product.rate(w, repeats=2) / (w.agents * w.replicates * w.chains)))
    return run(by_default(w), "--no-report")[0] / run(product.scenario(w), "--no-report")[0]


def growth():
    """The time of ten times the size over the time of the size, set-up and report included."""
    w = Workload(agents=1000, dimension=10, rows=20, replicates=4, chains=2, rounds=5000)
    small = run(by_default(w))[0]
    for name in "agents", "rounds", "replicates", "dimension":
        yield name, run(by_default(w._replace(**{name: 10 * getattr(w, name)})))[0] / small
    sparse, dense = (by_default(w) | {"network": {"graph": {"kind": "small_world", "degree": k}}} for k in (4, 40))
    yield "edges", run(dense)[0] / run(sparse)[0]


def million():
    """The seconds of a run of a million agents, and its memory over that of its data, W and state."""
    w = Workload(agents=10**6, dimension=10, rows=20, replicates=1, chains=1, rounds=100)
    interpreter = run(by_default(w._replace(agents=12)))[1]
    seconds, peak = run(by_default(w))
    needed = 8 * w.agents * (w.rows * w.dimension + 3 * 2 + 3 * w.dimension)
    return seconds, (peak - interpreter) / needed
