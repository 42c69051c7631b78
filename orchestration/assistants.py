"""Processes that take cells off a sweep whose cells are too small to share among threads.

An assistant reads the sweep from its folder, as `resume` does, and runs each cell whose lock it gets. Whatever it
leaves unfinished, for any reason, the orchestrator does afterwards; so it has no errors of its own to report.
"""

import math
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..network.machine import cores
from .plan import Plan

_MOST = 7  # each holds an interpreter of some 300 MB
_WORTH_A_PROCESS = 3.0  # seconds of work
_FIXED_SECONDS = 0.06  # of a cell's theory, metrics and files
_SMALL_ROUND, _SMALL_DATA = 20_000, 1e7  # in coordinates, which take roughly a nanosecond each
_PATIENCE = 10.0  # seconds for an interrupted assistant's checkpoint


def seconds_alone(plan: Plan) -> float:
    """Roughly how long a cell takes on one core; infinite if it is not for an assistant."""
    scenario, placement = plan.scenario, plan.scenario.placement
    lanes = scenario.replicates * plan.algorithm.richardson_romberg.levels
    work = lanes * float(plan.objective.samples.sum()) * (plan.dimension + 8)
    plain = placement.workers == "auto" and scenario.problem.compiled and plan.algorithm.compiled
    small = work < _SMALL_ROUND and plan.objective.scan_cost < _SMALL_DATA and scenario.record.iterates is not True
    return _FIXED_SECONDS + 1e-9 * work * scenario.rounds if plain and small else math.inf


def wanted(seconds: Iterable[float]) -> int:
    """How many assistants pay, for cells that take so long."""
    taken = []
    for cell in seconds:
        if cell == math.inf:
            return 0
        taken.append(cell)
    return max(min(_MOST, cores() - 1, len(taken) - 1, int(sum(taken) / _WORTH_A_PROCESS) - 1), 0)


@contextmanager
def assisting(folder: Path, count: int, check: Callable[[], None]) -> Iterator[None]:
    """On leaving, wait for the assistants; or after an error, have them stop at a checkpoint. `check` may raise one."""
    command = [sys.executable, "-P", "-m", __name__, str(folder.resolve())]
    threads = dict.fromkeys(["OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"], "1")
    processes = [
        subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, env=os.environ | threads)
        for _ in range(count)
    ]
    try:
        yield
        for process in processes:
            while process.poll() is None:
                check()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
    finally:
        for process in processes:
            assert process.stdin
            process.stdin.close()
        for process in processes:
            with process:
                try:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_PATIENCE)
                finally:
                    process.kill()


def _main() -> None:
    def watch() -> None:
        os.read(0, 1)  # returns once the orchestrator has closed the pipe, or is gone
        os.kill(os.getpid(), signal.SIGTERM)

    from .campaign import Campaign
    from .venue import Venue

    threading.Thread(target=watch, daemon=True).start()
    with suppress(Exception, KeyboardInterrupt):
        Campaign(Venue(), progress=False).assist(Path(sys.argv[1]))
    os._exit(0)


if __name__ == "__main__":
    _main()
