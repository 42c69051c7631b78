"""One run: place its groups, grant rounds in windows, record, checkpoint, and recover from lost workers."""

import contextlib
import io
import time
from pathlib import Path
from typing import Any

import numpy as np

from ..agents.state import State
from ..analysis import folder as files
from ..network.errors import InputError, RunError
from .checkpoint import Checkpoint
from .crew import Crew, PeerUnreachableError, WorkerLostError, Workers
from .events import EventFile, logger
from .interruption import Interruption
from .plan import Plan
from .progress import Progress
from .recorder import Recorder
from .run_folder import provenance, write_scenario
from .timeline import Timeline

WINDOW_SECONDS = 0.2
WINDOW_BYTES = 64e6  # where a sender may wait for nobody, a window's messages could all pile up at the receivers


class Orchestrator:
    def __init__(self, plan: Plan, folder: Path, label: str, interruption: Interruption, progress: Progress) -> None:
        self._plan, self._folder, self._label = plan, folder, label
        self._interruption, self._progress = interruption, progress
        self._scenario = scenario = plan.scenario
        self._tau = None
        if scenario.record.random_stop:
            self._tau = plan.algorithm.step.stopping_times(scenario.seed, scenario.replicates, scenario.rounds)
        self._round = self._sent = 0
        self._recorder: Recorder | None = None
        self._manifest: dict[str, Any] = {}

    def run(self, crew: Crew) -> str:
        """Start the run, or go on from the folder's checkpoint. Return its status."""
        try:
            self._events = EventFile(self._folder / files.EVENTS)
            with contextlib.closing(self._events):
                self._log, crew.on_event = logger("orchestrator", self._events.write), self._events.write
                return self._supervise(crew)
        except OSError as error:
            raise RunError(
                f"cannot write in {self._folder}: {error.strerror}; mend that, then: gossiplab resume {self._folder}"
            ) from None

    def _supervise(self, crew: Crew) -> str:
        began, losses = time.monotonic(), 0
        start = self._begin()
        try:
            while True:
                try:
                    status = self._attempt(crew, start)
                    break
                except (WorkerLostError, PeerUnreachableError) as error:
                    losses += 1
                    self._give_up(crew, error, losses)
                    start = self._starting_point()
        except BaseException as error:
            with contextlib.suppress(OSError):  # the first cause is the one to report
                self._abandon(error)
            raise
        self._log.info(f"run_{status}", round=self._round, seconds=round(time.monotonic() - began, 3))
        return status

    def _begin(self) -> Checkpoint:
        plan, folder = self._plan, self._folder
        self._manifest = provenance() | {
            "status": "running",
            "round": 0,
            "rounds": self._scenario.rounds,
            "tail_start": Timeline.of(plan).tail_start,
            "series": plan.series,
            "socket_messages": 0,
            "broken_assumptions": plan.algorithm.broken_assumptions(plan.topology),
        }
        saved = Checkpoint.read(folder)
        self._manifest |= {"round": saved.round, "socket_messages": saved.socket_messages} if saved else {}
        write_scenario(folder, self._scenario.model_copy(update={"agents": plan.agents}).table(), self._manifest)
        self._log.info("run_resumed" if saved else "run_started", round=self._manifest["round"], agents=plan.agents)
        self._references: dict[str, np.ndarray] = {}
        if not saved or saved.timeline.recorded[-1] != self._scenario.rounds:
            theory = plan.predict()
            references = {"optimum": plan.objective.optimum, "fixed_points": theory.fixed_points}
            self._references = {name: array for name, array in references.items() if array is not None}
            files.write_json(folder / files.THEORY, theory.table)
            files.write_arrays(folder / files.SETUP, plan.setup())
        return self._starting_point(saved)

    def _starting_point(self, saved: Checkpoint | None = None) -> Checkpoint:
        saved = saved or Checkpoint.read(self._folder)
        if saved is None:
            return Checkpoint(0, 0, Timeline.of(self._plan), dict(self._references), None)
        return (
            saved if saved.timeline.recorded[-1] == self._scenario.rounds else saved.extended(Timeline.of(self._plan))
        )

    def _give_up(self, crew: Crew, error: WorkerLostError | PeerUnreachableError, losses: int) -> None:
        assert isinstance(crew, Workers)
        index, cause = error.index, str(error)
        if isinstance(error, PeerUnreachableError):
            index = self._layout.worker_of[error.group]
            cause = f"{crew.members[index]} cannot be reached by {crew.members[error.index]}"
            if not self._connected and losses == 1:
                raise RunError(f"{cause}; give each an --address that the other can reach, and open their --ports")
        self._log.warning("worker_lost", cause=cause, round=self._round, **crew.members[index].about)
        if losses > self._scenario.placement.retries:
            raise RunError(f"{cause}, in round {self._round:,}; to go on: gossiplab resume {self._folder}")
        self._progress.tell(f"Lost: {cause}. Going back to the last checkpoint.")
        crew.give_up(index, cause)

    def _place(self, crew: Crew, start: Checkpoint) -> None:
        plan, workers = self._plan, crew.assemble()
        layout = self._layout = plan.layout(len(workers))
        workers, attempt, self._connected = workers[: layout.workers], next(crew.attempts), False
        recipe = plan.recipe(start.timeline.tail_start)
        common = {"attempt": attempt, "recipe": recipe.for_workers() if crew.remote else recipe}
        orders = [common | {"groups": [], "sharing": worker.pop("sharing")} for worker in workers]
        for group, (members, worker) in enumerate(zip(layout.groups, layout.worker_of, strict=True)):
            state = start.state if start.state is None or len(layout.groups) == 1 else start.state.take(members)
            orders[worker]["groups"].append((group, plan.share(members, layout.group_of, self._tau), state))
        for worker in workers:
            self._log.info("worker_started", attempt=attempt, **worker)
        addresses = [address for part in crew.ask("load", orders) for address in part]
        crew.ask("connect", [{"addresses": addresses}] * layout.workers)
        self._connected = True
        self._manifest |= {
            "tail_start": start.timeline.tail_start,
            "placement": layout.describe() | {"hosts": sorted({worker["host"] for worker in workers})},
        }

    def _advance(self, crew: Crew, stop: int, names: list[str] | None) -> State:
        replies = crew.ask("advance", [{"start": self._round, "stop": stop, "names": names}] * self._layout.workers)
        self._round, self._sent = stop, self._sent + sum(sent for sent, _ in replies)
        return State.join([State(*state) for _, state in replies])

    def _attempt(self, crew: Crew, start: Checkpoint) -> str:
        self._round, self._sent = start.round, start.socket_messages
        self._recorder = recorder = Recorder(self._plan, start.timeline, start.recorded)
        self._place(crew, start)
        if start.state is None:
            self._observe(recorder, self._advance(crew, 0, recorder.needs(0)))
        self._write_progress(recorder, "running")
        self._progress.begin(self._label, self._round, self._scenario.rounds)
        with self._interruption.deferred():
            status = self._windows(crew, recorder)
            if status == "diverged":
                self._manifest["safer_step"] = self._plan.safer_step()
            self._save(crew, recorder, status)
        return status

    def _windows(self, crew: Crew, recorder: Recorder) -> str:
        plan, stops = self._plan, recorder.timeline.stops()
        lockstep = plan.scenario.network.fixed and not plan.topology.graph.directed
        longest = np.inf if lockstep else WINDOW_BYTES / max(self._layout.crossing * plan.row_bytes, 1)
        window, saved, began = 1.0, time.monotonic(), time.monotonic()
        for stop in stops[stops > self._round].tolist():
            while self._round < stop:
                if self._interruption.requested:
                    return "interrupted"
                if time.monotonic() - saved > plan.scenario.record.checkpoint_seconds:
                    self._save(crew, recorder, "running")
                    saved = time.monotonic()
                length, began = min(max(int(min(window, longest)), 1), stop - self._round), time.monotonic()
                end = self._round + length
                state = self._advance(crew, end, recorder.needs(stop) if end == stop else [])
                window = min(length * WINDOW_SECONDS / (time.monotonic() - began), max(window, 32.0 * length))
                self._progress.reach(end)
                if end == stop and self._observe(recorder, state):
                    return "diverged"
        return "finished"

    def _observe(self, recorder: Recorder, state: State) -> bool:
        if (headline := recorder.observe(self._round, state)) is not None:
            self._log.info("round", round=self._round, **headline)
        return recorder.diverged(self._round, state)

    def _save(self, crew: Crew, recorder: Recorder, status: str) -> None:
        state = self._advance(crew, self._round, None)
        if status != "diverged":
            Checkpoint(self._round, self._sent, recorder.timeline, recorder.kept, state).write(self._folder)
            self._log.info("checkpoint", round=self._round)
        files.write_arrays(self._folder / files.STATE, recorder.arrays(self._round, state, self._tau))
        self._manifest["state_round"] = self._round
        self._write_progress(recorder, status)

    def _write_progress(self, recorder: Recorder | None, status: str) -> None:
        if recorder and "metric.messages" in recorder.kept:
            recorder.table(self._round).write_parquet(buffer := io.BytesIO())
            with files.replacing(self._folder / files.METRICS) as file:
                file.write(buffer.getbuffer())
        self._manifest |= {"status": status, "round": self._round, "socket_messages": self._sent}
        files.write_json(self._folder / files.MANIFEST, self._manifest)

    def _abandon(self, error: BaseException) -> None:
        """Keep the logs. The checkpoint stays where it was."""
        if isinstance(error, KeyboardInterrupt):
            self._write_progress(self._recorder, "interrupted")
            self._log.info("run_interrupted", round=self._round)
        else:
            self._manifest["error"] = str(error) if isinstance(error, InputError | RunError) else repr(error)
            self._write_progress(self._recorder, "failed")
            self._log.error("run_failed", round=self._round, cause=self._manifest["error"])
