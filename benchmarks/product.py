"""The workloads as scenarios, and the product's rate on them."""

import tempfile
from datetime import datetime

from baselines import L2, STEP

from gossiplab.orchestration import run


def scenario(w):
    data = {"kind": "gaussian", "dimension": w.dimension, "rows": w.rows, "spread": 0, "scale": w.dimension**-0.5}
    return {
        "agents": w.agents,
        "rounds": w.rounds,
        "replicates": w.replicates,
        "network": {"graph": "ring"},
        "problem": {"kind": "logistic", "l2": L2, "data": data},
        "algorithm": {"kind": "dsgd", "step": STEP, "richardson_romberg": w.chains == 2},
        "record": {"points": 2, "tail": 0, "scans": 0, "iterates": False},
    }


def seconds(table, overrides=None, **placement):
    """From the log's first recorded round to its last, which leaves out start-up as the baselines do."""
    with tempfile.TemporaryDirectory() as folder:
        result = run(table, folder, overrides, report=False, progress=False, **placement)
        assert result.status == "finished"
        times = [datetime.fromisoformat(event["timestamp"]) for event in result.events if event["event"] == "round"]
    return (times[-1] - times[0]).total_seconds()


def rate(w, overrides=None, repeats=3, **placement):
    """Agent-steps a second, the best of several runs."""
    best = min(seconds(scenario(w), overrides, **placement) for _ in range(repeats))
    return w.agents * w.replicates * w.chains * w.rounds / best
