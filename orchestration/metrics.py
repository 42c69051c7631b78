"""The metrics of one recorded round, from Θ and from what the agents have spent."""

import math

import numpy as np

from ..agents.state import State
from ..network.intrinsics import at
from ..network.stages import Pointer, Stage
from .plan import Plan

DISTANCES = ["error", "fixed_point_error", "consensus_error"]
COUNTS = ["messages", "bytes", "gradients"]
COLUMNS = [*DISTANCES, *(f"squared_{name}" for name in DISTANCES), "loss", "gradient_norm", *COUNTS]
NEEDED = ["theta", "sent", "skipped"]  # the parts of the state that are read here


class Meter:
    def __init__(self, plan: Plan, optimum: np.ndarray | None, fixed_points: np.ndarray | None) -> None:
        self._plan, replicates = plan, plan.scenario.replicates
        shape = len(plan.series), replicates
        self.series = np.empty((*shape, plan.agents, plan.dimension))
        self._means, self._sums = np.empty((*shape, plan.dimension)), np.empty((*shape, 6))
        defined = [optimum is not None, fixed_points is not None, True] * 2
        self._defined = {name: self._sums[..., index] for index, name in enumerate(COLUMNS[:6]) if defined[index]}
        self._distances = Stage(
            _distances, theta=self.series, replicates=replicates, agents=plan.agents, dimension=plan.dimension,
            optimum=np.zeros(plan.dimension) if optimum is None else np.ascontiguousarray(optimum),
            fixed=self.series if fixed_points is None else np.ascontiguousarray(fixed_points),
            means=self._means, sums=self._sums,
        )  # fmt: skip
        levels, topology = plan.algorithm.richardson_romberg.levels, plan.topology
        chains = np.array([levels if name == "extrapolated" else 1 for name in plan.series])
        self._chains = np.ones(shape) * chains[:, None]  # extrapolation is charged for all of its chains
        self._links = plan.agents * (plan.agents - 1) if topology.implicit else int((topology.rows.given > 0).sum())
        self._samples, self._bytes = plan.objective.samples, plan.algorithm.message_bytes(plan.dimension)
        self._all_samples = int(self._samples.sum())

    def measure(self, round: int, state: State, scan: bool) -> dict[str, np.ndarray]:
        """Arrays of the shape (series, replicate), for Θ in `self.series`. What is undefined is left out."""
        plan, (series, replicates) = self._plan, self._chains.shape
        self._distances(0, 0, series * replicates)
        metrics = self._defined | plan.objective.agent_metrics(self.series)
        if scan:
            scanned = plan.objective.measure(self._means.reshape(series * replicates, -1))
            metrics |= {name: values.reshape(series, replicates) for name, values in scanned.items()}
        messages, gradients = (
            float(round // plan.scenario.network.every * self._links),
            float(round * self._all_samples),
        )
        if "sent" in state.arrays:
            messages = state.arrays["sent"].sum(axis=0)
        if "skipped" in state.arrays:
            gradients -= self._samples @ state.arrays["skipped"]
        messages = self._chains * messages
        return metrics | {"messages": messages, "bytes": messages * self._bytes, "gradients": self._chains * gradients}


def _distances(
    _: int, first: int, last: int, theta: Pointer, replicates: int, agents: int, dimension: int, optimum: Pointer,
    fixed: Pointer, means: Pointer, sums: Pointer,
) -> None:  # fmt: skip
    """For each series and replicate, the agents' mean distances to θ*, Θ_det and their mean; then the squares."""
    for lane in range(first, last):
        points, mean = at(theta, lane * agents * dimension), at(means, lane * dimension)
        limits, out = at(fixed, lane // replicates * agents * dimension), at(sums, 6 * lane)
        for index in range(dimension):
            mean[index] = 0.0
        for agent in range(1, agents):  # around the first agent, so that agents who agree have no consensus error
            for index in range(dimension):
                mean[index] += points[agent * dimension + index] - points[index]
        for index in range(dimension):
            mean[index] = points[index] + mean[index] / agents
        for index in range(6):
            out[index] = 0.0
        for agent in range(agents):
            error = gap = spread = 0.0
            for index in range(dimension):
                value = points[agent * dimension + index]
                error += (value - optimum[index]) ** 2
                gap += (value - limits[agent * dimension + index]) ** 2
                spread += (value - mean[index]) ** 2
            for index, square in enumerate((error, gap, spread)):
                out[index] += math.sqrt(square)
                out[3 + index] += square
        for index in range(6):
            out[index] /= agents
