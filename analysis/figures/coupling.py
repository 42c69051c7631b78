"""How fast two runs on the same samples forget their starts ([V] Prop. 4.1)."""

import numpy as np
from matplotlib.axes import Axes

from ...network.errors import InputError
from ..tables import Measured
from ..wording import flattened
from . import canvas


def coupled(result: Measured) -> bool:
    """Whether these are two runs that differ in their start alone, and kept the same iterates."""
    if len(result.runs) != 2:
        return False
    one, other = (flattened(run.scenario) for run in result.runs)
    differing = {key for key in one | other if one.get(key) != other.get(key) and key.partition(".")[0] != "placement"}
    if not differing or not all(key.startswith("algorithm.start") for key in differing):
        return False
    first, second = (run.arrays(["iterate_rounds"]).get("iterate_rounds", ()) for run in result.runs)
    return len(first) > 1 and np.array_equal(first, second)


def coupling(result: Measured, ax: Axes) -> None:
    if not coupled(result):
        raise InputError("`coupling` needs two runs that differ only in `algorithm.start`, with `record.iterates` on")
    one, other = (run.arrays(["iterates", "iterate_rounds"]) for run in result.runs)
    rounds, gaps = one["iterate_rounds"], one["iterates"][:, 0] - other["iterates"][:, 0]
    distances = (gaps**2).sum(axis=(2, 3)).mean(axis=1)
    entries = [(ax.semilogy(rounds, canvas.drawable(distances, True), color=canvas.PALETTE[0])[0], "measured")]
    if factor := result.runs[0].theory.get("contraction"):
        bound = canvas.drawable(distances[0] * factor ** (rounds - rounds[0]), True)
        entries.append((ax.semilogy(rounds, bound, ":", color=canvas.INK)[0], "the bound of theory"))
    canvas.finish(ax, "round", "squared distance between the runs")
    canvas.legend(ax, entries)
