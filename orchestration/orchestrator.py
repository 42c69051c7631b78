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
from .crew import Crew
from .events import EventFile, logger
from .interruption import Interruption
from .plan import Plan
from .progress import Progress
from .recorder import Recorder
from .remote_crew import PeerUnreachableError, RemoteCrew, WorkerLostError
from .run_folder import provenance, reserving_room, write_scenario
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
        self._observed = -1  # the last round whose metrics are complete
        self._recorder: Recorder | None = None
        self._manifest: dict[str, Any] = {}
        self._references: dict[str, np.ndarray] = {}
        self._connected = False

    def run(self, crew: Crew) -> str:
        """Start the run, or go on from the folder's checkpoint. Return its status."""
        began, saved = time.monotonic(), Checkpoint.read(self._folder)
        with self._interruption.deferred():
            self._open(saved)
        with contextlib.closing(EventFile(self._folder / files.EVENTS)) as events:
            self._log, crew.on_event = logger("orchestrator", events.write), events.write
            try:
                with reserving_room(self._folder):
                    self._log.info(
                        "run_resumed" if saved else "run_started", round=self._round, agents=self._plan.agents
                    )
                    self._interruption.check(at_once=True)
                    if not saved or saved.timeline.recorded[-1] != self._scenario.rounds:
                        self._predict()
                    status = self._supervise(crew, self._starting_point(saved))
            except BaseException as error:
                self._abandon(error)
                raise
            self._log.info(f"run_{status}", round=self._round, seconds=round(time.monotonic() - began, 3))
        return status

    def _open(self, saved: Checkpoint | None) -> None:
        """Once this has written the manifest, the folder can be resumed."""
        plan, folder = self._plan, self._folder
        earlier = files.read_manifest(folder) if (folder / files.MANIFEST).exists() else {}
        if saved:
            self._round, self._sent = saved.round, saved.socket_messages
        elif earlier:
            self._progress.tell(f"{folder} has no checkpoint, and starts from round 0.")
        self._manifest = {"first_tail": self._scenario.record.tail}
        self._manifest |= {key: earlier[key] for key in ("placement", "state_round", "first_tail") if key in earlier}
        self._manifest |= provenance() | {
            "status": "running",
            "round": self._round,
            "rounds": self._scenario.rounds,
            "tail_start": Timeline.of(plan).tail_start,
            "series": plan.series,
            "socket_messages": self._sent,
            "broken_assumptions": plan.algorithm.broken_assumptions(plan.topology),
        }
        history = earlier.get("earlier_versions", []) if saved else []
        if saved and earlier.get("versions", self._manifest["versions"]) != self._manifest["versions"]:
            history.append(earlier["versions"] | {"until_round": saved.round})
            self._progress.tell(f"{folder} was started with other versions, so its last bits may differ.")
        self._manifest |= {"earlier_versions": history} if history else {}
        write_scenario(folder, self._scenario.model_copy(update={"agents": plan.agents}).table(), self._manifest)

    def _predict(self) -> None:
        theory = self._plan.predict()
        references = {"optimum": self._plan.objective.optimum, "fixed_points": theory.fixed_points}
        self._references = {name: array for name, array in references.items() if array is not None}
        files.write_json(self._folder / files.THEORY, theory.table)
        files.write_arrays(self._folder / files.SETUP, self._plan.setup())

    def _starting_point(self, saved: Checkpoint | None) -> Checkpoint:
        if saved is None:
            return Checkpoint(0, 0, Timeline.of(self._plan), dict(self._references), None)
        extended = saved.timeline.recorded[-1] != self._scenario.rounds
        return saved.extended(Timeline.of(self._plan)) if extended else saved

    def _supervise(self, crew: Crew, start: Checkpoint) -> str:
        losses = 0
        try:
            while True:
                try:
                    return self._attempt(crew, start)
                except (WorkerLostError, PeerUnreachableError) as error:
                    assert isinstance(crew, RemoteCrew)
                    self._interruption.check(at_once=True)  # a batch system's SIGTERM reaches the workers too
                    losses += 1
                    self._give_up(crew, error, losses)
                start = self._starting_point(Checkpoint.read(self._folder))
                self._log.info("rolled_back", round=start.round)
                self._progress.tell(f"Going back to round {start.round:,}.")
        except RunError as error:
            if not losses:
                raise
            raise RunError(f"{error}; to go on: {files.resume_command(self._folder)}") from None

    def _give_up(self, crew: RemoteCrew, error: WorkerLostError | PeerUnreachableError, losses: int) -> None:
        """Workers that are lost together, as on one host, count as one loss."""
        if isinstance(error, WorkerLostError):
            lost = error.causes
        else:
            member = crew.members[self._layout.worker_of[error.group]]
            lost = {member: f"{member} cannot be reached by {error.member}"}
            if not self._connected and losses == 1:
                mend = "give each an --address that the other can reach, and open their --ports"
                raise RunError(f"{lost[member]}; {mend}")
        for member, cause in lost.items():
            self._log.warning("worker_lost", cause=cause, round=self._round, **member.about)
        causes = "; ".join(lost.values())
        if losses > self._scenario.placement.retries:
            raise RunError(f"{causes}, in round {self._round:,}")
        self._progress.tell(f"Lost: {causes}.")
        crew.give_up(lost)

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
        addresses = [address for part in crew.wait(crew.ask("load", orders)) for address in part]
        crew.wait(crew.ask("connect", [{"addresses": addresses}] * layout.workers))
        self._connected = True
        self._manifest |= {
            "tail_start": start.timeline.tail_start,
            "placement": layout.describe() | {"hosts": sorted({worker["host"] for worker in workers})},
        }

    async def _advance(self, crew: Crew, stop: int, names: list[str] | None) -> State:
        order = {"start": self._round, "stop": stop, "names": names}
        replies = await crew.ask("advance", [order] * self._layout.workers)
        self._round, self._sent = stop, self._sent + sum(sent for sent, _ in replies)
        return State.join([State(*state) for _, state in replies])

    def _attempt(self, crew: Crew, start: Checkpoint) -> str:
        self._round, self._sent = start.round, start.socket_messages
        self._observed = -1 if start.state is None else start.round
        self._recorder = recorder = Recorder(self._plan, start.timeline, start.recorded)
        self._place(crew, start)
        if start.state is None:
            self._observe(recorder, crew.wait(self._advance(crew, 0, recorder.needs(0))))
        with self._interruption.deferred():  # also while Polars is imported, which Ctrl-C would leave half done
            self._write_progress(recorder, "running")
            self._progress.begin(self._label, self._round, self._scenario.rounds)
            status = crew.wait(self._windows(crew, recorder))
            if self._interruption.requested:
                self._interruption.honour()
            if status == "diverged":
                self._manifest["safer_step"] = self._plan.safer_step()
                self._manifest["suspect"] = self._plan.algorithm.suspect(self._plan.topology)
            crew.wait(self._save(crew, recorder, status))
        return status

    async def _windows(self, crew: Crew, recorder: Recorder) -> str:
        plan, stops = self._plan, recorder.timeline.stops()
        lockstep = plan.scenario.network.fixed and not plan.topology.graph.directed
        longest = np.inf if lockstep else WINDOW_BYTES / max(self._layout.crossing * plan.row_bytes, 1)
        window, saved = 1.0, time.monotonic()
        for stop in stops[stops > self._round].tolist():
            while self._round < stop:
                if self._interruption.requested:
                    return "interrupted"
                if time.monotonic() - saved > plan.scenario.record.checkpoint_seconds:
                    await self._save(crew, recorder, "running")
                    saved = time.monotonic()
                length, began = min(max(int(min(window, longest)), 1), stop - self._round), time.monotonic()
                end = self._round + length
                state = await self._advance(crew, end, recorder.needs(stop) if end == stop else [])
                window = min(length * WINDOW_SECONDS / (time.monotonic() - began), max(window, 32.0 * length))
                self._progress.reach(end)
                if end == stop and self._observe(recorder, state):
                    return "diverged"
        return "finished"

    def _observe(self, recorder: Recorder, state: State) -> bool:
        headline = recorder.observe(self._round, state)
        self._observed = self._round
        if headline is not None:
            self._log.info("round", round=self._round, **headline)
        return recorder.diverged(self._round, state)

    async def _save(self, crew: Crew, recorder: Recorder, status: str) -> None:
        state = await self._advance(crew, self._round, None)
        if status != "diverged":
            Checkpoint(self._round, self._sent, recorder.timeline, recorder.kept, state).write(self._folder)
            self._log.info("checkpoint", round=self._round)
        files.write_arrays(self._folder / files.STATE, recorder.arrays(self._round, state, self._tau))
        self._manifest["state_round"] = self._round
        self._write_progress(recorder, status)

    def _write_progress(self, recorder: Recorder, status: str) -> None:
        self._write_metrics(recorder)
        self._write_manifest(status)

    def _write_metrics(self, recorder: Recorder) -> None:
        recorder.table(self._observed).write_parquet(buffer := io.BytesIO())  # Polars hides the cause of a disk's error
        with files.replacing(self._folder / files.METRICS) as file:
            file.write(buffer.getbuffer())

    def _write_manifest(self, status: str) -> None:
        self._manifest |= {"status": status, "round": self._round, "socket_messages": self._sent}
        files.write_json(self._folder / files.MANIFEST, self._manifest)

    def _abandon(self, error: BaseException) -> None:
        """Keep the logs, as far as the disk allows. The checkpoint stays where it was."""
        with contextlib.suppress(OSError):
            if self._interruption.explains(error):
                self._write_manifest("interrupted")
                self._log.info("run_interrupted", round=self._round)
            else:
                self._manifest["error"] = (
                    str(error) if isinstance(error, InputError | RunError | OSError) else repr(error)
                )
                self._write_manifest("failed")
                self._log.error("run_failed", round=self._round, cause=self._manifest["error"])
            if self._recorder and self._observed >= 0:
                self._write_metrics(self._recorder)
