"""A check that users can run on their own problem or algorithm."""

import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..agents.own.batch import alike
from ..agents.own.code import Code
from ..agents.own.derivatives import batch_means, finite_differences, stationary_optimum
from ..agents.problems.own_objective import OwnObjective
from ..analysis import Run
from ..network.errors import InputError, RunError
from .api import DivergenceWarning, resume, run
from .blas import one_blas_thread
from .inputs import UnsavedWarning
from .plan import Plan
from .scenario import Scenario
from .study import Source, Study

_ROUNDS = 12
_ROUNDING = 1e-7


class Finding(NamedTuple):
    name: str
    passed: bool | None  # None where the check does not apply
    detail: str


class Conformance(list[Finding]):
    """The findings. It is true when none has failed, so `assert conformance(…)` is a test."""

    def __bool__(self) -> bool:
        return all(finding.passed is not False for finding in self)

    def __repr__(self) -> str:
        words = {True: "ok", False: "FAILED", None: "skipped"}
        return "\n".join(f"{words[passed]:8}{name}: {detail}" for name, passed, detail in self)


def conformance(
    scenario: Source | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    problem: Any = None,
    algorithm: Any = None,
    workers: bool = True,
) -> Conformance:
    """Check the code in a scenario, or a `problem` or an `algorithm` on a small ring, over a few rounds.

    With `workers=False` no process is started.
    """
    if scenario is None and problem is None and algorithm is None:
        raise InputError("there is nothing to check; give a scenario, `problem=` or `algorithm=`")
    given = {key: value for key, value in {"problem": problem, "algorithm": algorithm}.items() if value is not None}
    settings = given | dict(overrides or {}) | {"placement.workers": 1, "placement.group_size": "auto"}
    study = Study(_bench(problem, algorithm), overrides) if scenario is None else Study(scenario, settings)
    cell = study.cells[0]
    try:
        with study.explaining(cell.settings), one_blas_thread():
            plan = Plan(cell.scenario)
    except (InputError, RunError) as error:
        return Conformance([Finding("shapes", False, str(error))])
    findings = Conformance([Finding("shapes", True, "right, and each row's result follows from that row alone")])

    def attempt(name: str, check: Callable[..., tuple[bool | None, str]], *arguments: Any) -> None:
        try:
            findings.append(Finding(name, *check(*arguments)))
        except (InputError, RunError) as error:
            findings.append(Finding(name, False, str(error)))

    if isinstance(plan.objective, OwnObjective):
        attempt("gradient", finite_differences, plan.objective)
        attempt("batches", batch_means, plan.objective)
        attempt("optimum", stationary_optimum, plan.objective)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", DivergenceWarning)
        warnings.simplefilter("ignore", UnsavedWarning)
        runs = _Runs(cell.scenario, Path(folder))
        attempt("run", runs.packed)
        if findings[-1].passed:
            attempt("a socket for each agent", runs.apart)
            attempt("resumed", runs.resumed)
            if workers:
                attempt("two workers", runs.on_workers)
    return findings


def _bench(problem: Any, algorithm: Any) -> dict[str, Any]:
    """A scenario around what was given. A problem's own data may decide the number of agents."""
    if algorithm is not None:
        algorithm = {"step": 1e-3} | (algorithm if isinstance(algorithm, dict) else {"object": algorithm})
    if isinstance(problem, str):
        problem = {"object": problem}
    table = {
        "rounds": _ROUNDS,
        "network": {"graph": "ring"},
        "problem": {"kind": "quadratic", "dimension": 3, "noise": 0.1} if problem is None else problem,
        "algorithm": algorithm or {"step": 1e-3},
    }
    try:
        Study(table).cells[0].scenario.problem.build(None, 0)
    except (InputError, RunError) as error:
        return table | ({"agents": 5} if getattr(error, "key", None) == "agents" else {})
    return table


class _Runs:
    def __init__(self, scenario: Scenario, folder: Path) -> None:
        self._scenario, self._folder = scenario, folder

    def _run(self, name: str, rounds: int = _ROUNDS, **placement: Any) -> Run:
        settings = {"rounds": rounds, "replicates": 2, "record": {"points": 2, "tail": 0.0}}
        placement = {"workers": 1, "group_size": "auto", **placement}
        result = run(self._scenario, self._folder / name, settings, report=False, progress=False, **placement)
        assert isinstance(result, Run)
        return result

    def packed(self) -> tuple[bool, str]:
        result = self._run("packed")
        self._final = result.state["final"]
        if result.status != "finished":
            return False, f"θ diverged or became NaN within {_ROUNDS} rounds; look at the signs, or lower the step"
        return True, f"{_ROUNDS} rounds of 2 replicates"

    def _compared(self, other: Any) -> tuple[bool, str]:
        final = other.state["final"]
        if np.array_equal(final, self._final):
            return True, "the same bits"
        gap = f"θ differs by {np.abs(final - self._final).max():.1e}"
        if alike(self._final, final, _ROUNDING):
            return True, f"{gap}, which is rounding"
        return False, f"{gap}; keep no changing state in the object, and draw noise from the batch"

    def apart(self) -> tuple[bool, str]:
        return self._compared(self._run("apart", group_size=-(-self._final.shape[2] // 64)))

    def _obstacle(self) -> str | None:
        parts = [part for part in (self._scenario.problem, self._scenario.algorithm) if isinstance(part, Code)]
        return next(filter(None, (part.obstacle() for part in parts)), None)

    def resumed(self) -> tuple[bool, str]:
        if obstacle := self._obstacle():
            return False, obstacle
        return self._compared(resume(self._run("resumed", _ROUNDS // 2).folder, _ROUNDS, report=False, progress=False))

    def on_workers(self) -> tuple[bool, str]:
        return self._compared(self._run("workers", workers=2))
