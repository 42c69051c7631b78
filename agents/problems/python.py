"""A user's problem in NumPy, called once a round for a whole group."""

import inspect
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, ClassVar, get_args

import numpy as np

from ...network.errors import InputError
from ...network.lanes import Lanes
from ...network.links import Share
from ...network.machine import require_memory
from ...network.settings import Count
from ...network.stages import Stage
from ..data import Data, Task
from ..data.dataset import required
from ..own.batch import Batch, lane_rows, python_stage, read_only
from ..own.code import Code, behind
from ..own.rows import Rows, Scan
from ..streams import Iid, Sampled, Stream
from .own_objective import Functions, OwnObjective, is_module
from .problem import Problem


class OwnProblem(Problem, Code):
    """What every problem has whose directions come from a user's code."""

    compiled = False
    slowness: ClassVar[float] = 5.0  # of a scan, against a compiled one
    exact_in_metrics: ClassVar[bool] = False  # whether it draws noise only in training

    data: Data | None = None
    stream: Stream | None = None
    task: Task | None = None

    @property
    def sampling(self) -> Stream:
        return self.stream or Iid()

    def functions(self, seed: int, fresh: bool = False) -> Functions:
        raise NotImplementedError

    def task_of(self, functions: Functions) -> Task:
        task: Any = self.task or getattr(functions.own, "task", "real")
        if task not in get_args(Task):
            raise InputError(f"the `task` of {self.label} is {task!r}; choose from {', '.join(get_args(Task))}")
        return task

    def table(self, defaults: bool = True, without: Any = ()) -> Any:
        filled = {"stream": self.sampling.table()} if defaults and self.data and "stream" not in without else {}
        return super().table(defaults, without) | filled

    def build(self, agents: int | None, seed: int) -> OwnObjective:
        if self.stream and not self.data:
            raise InputError("has no rows to draw from; add `data`, or remove it", "problem.stream")
        functions = self.functions(seed)
        if isinstance(own := getattr(functions.own, "agents", None), int | np.integer):
            if agents not in (None, own):
                raise InputError(f"{self.label} is for {own} agents and the scenario has {agents}", "agents")
            agents = int(own)
        dataset = self.data.load(agents, seed, self.task_of(functions)) if self.data else None
        return OwnObjective(self, functions, dataset, len(dataset.bounds) - 1 if dataset else required(agents), seed)

    def directions(self, lanes: Lanes, share: Share, theta: np.ndarray, out: np.ndarray) -> list[Stage]:
        direction, stream = self.unpacked(share["code"]).functions(lanes.seed).direction, self.sampling
        rows, stages, data = Rows.of(share) if "features" in share else None, [], None
        agents, keys = lane_rows(lanes, "noise")
        points, out = read_only(theta.reshape(-1, lanes.dimension)), out[:, : len(lanes.members)]
        if rows and isinstance(stream, Sampled):
            size = 8.0 * len(points) * stream.batch * rows.width
            require_memory(size, "a round's batches", "lower `batch` or `replicates`", "problem.stream")
            picks = np.zeros((lanes.draws, *lanes.shape[1:3], stream.batch), np.int64)
            gather, data = rows.gathering(lanes, picks)
            stages = [stream.stage(lanes, share, picks), gather]
        elif rows:
            scan, by_lane = Scan(rows, lanes.members, lanes.dimension), keys.reshape(lanes.shape[:3]).mT
            by_lane = by_lane.reshape(-1, len(lanes.members))

            def exact(round: int) -> None:
                result = scan.mean(direction, theta.swapaxes(1, 2).reshape(*by_lane.shape, -1), by_lane, round)
                out[...] = result.reshape(out.swapaxes(1, 2).shape).swapaxes(1, 2)

            return [python_stage(exact)]

        def sampled(round: int) -> None:
            out[...] = direction(points, Batch(agents, round, keys, data)).reshape(out.shape)

        return [*stages, python_stage(sampled)]


class Python(OwnProblem):
    kind = "python"
    dimension: Count | None = None

    @classmethod
    def completed(cls, table: dict[str, Any]) -> dict[str, Any]:
        """The table with the kind that suits its object."""
        return {"kind": "torch" if is_module(behind(table["object"])) else cls.kind} | table

    @cached_property
    def _functions(self) -> Functions:
        return Functions(self.instance, self.label)

    def functions(self, seed: int, fresh: bool = False) -> Functions:
        return Functions(self.make(fresh), self.label) if fresh else self._functions

    def made_from(self, maker: Any, options: dict[str, Any]) -> Any:
        if inspect.isroutine(maker) and "theta" in inspect.signature(maker).parameters:  # the gradient itself
            name = "update" if maker.__name__ == "update" else "gradient"
            return SimpleNamespace(**{name: partial(maker, **options)})
        return super().made_from(maker, options)
