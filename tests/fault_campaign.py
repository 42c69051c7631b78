"""Faults at seeded random moments, in runs on three test hosts. Needs root.

    python tests/fault_campaign.py [--faults 100] [--seed 0]

Every run must end, by itself or through `resume`, with the bits of an undisturbed one, and leave no process.
"""

import argparse
import contextlib
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import tomli_w
from namespaces import Lab, obstacle
from support import assert_same_bits
from watching import NOISY, events, status, until

from gossiplab.analysis import load
from gossiplab.orchestration import run

PATIENCE = 2.0
FAULTS_PER_RUN = 5
SCENARIO = NOISY | {
    "rounds": 4000,
    "network": {"graph": "ring", "faults": {"loss": 0.1, "delay": 1}},
    "record": {"points": 200, "random_stop": True, "checkpoint_seconds": 0.1},
    "placement": {"patience": PATIENCE, "retries": 20},
}
KINDS = [
    "kill_worker", "freeze_worker", "kill_orchestrator", "kill_in_checkpoint", "reset_connections",
    "partition_that_heals", "partition_that_lasts", "cut_between_workers", "full_disk", "terminate_orchestrator",
]  # fmt: skip


class Trial:
    """One run, and a user who resumes it. Each fault returns whether it struck before the run was over."""

    def __init__(self, lab, chance):
        self.lab, self.chance, self.folder = lab, chance, lab.head.folder / "out"
        self.launch("run", "scenario.toml", "--out", "out")

    def launch(self, *command):
        head, join_file = self.lab.head, self.lab.head.folder / "join.json"
        stale, earlier = join_file.exists() and join_file.read_text(), len(events(self.folder, "worker_started"))
        size = self.chance.choice(["auto", 1, 2])
        options = ["--workers", 3, "--group-size", size, "--listen", head.address, "--join-file", "join.json"]
        self.orchestrator, self.workers = head.gossiplab(*command, *options, "--no-report"), []
        self.wait(lambda: join_file.exists() and join_file.read_text() != stale, "the join file")
        if not self.over():
            self.workers = [self.lab.join(host) for host in self.lab.hosts]
            self.wait(lambda: len(events(self.folder, "worker_started")) > earlier, "the workers")

    def over(self):
        return self.orchestrator.poll() is not None

    def wait(self, condition, what):
        until(lambda: self.over() or condition(), what)

    def rounds(self):
        return [event["round"] for event in events(self.folder, "round")]

    def members(self):
        started = events(self.folder, "worker_started")
        lost = {event["pid"] for event in events(self.folder, "worker_lost")}
        pids = {event["pid"] for event in started} - lost
        return [worker for worker in self.workers if worker.pid in pids and worker.poll() is None]

    def victim(self):
        return self.chance.choice(self.members() or self.workers)

    def strike(self, kind):
        """Return how the run got on again and the seconds that this took, or None if the fault came too late."""
        self.began, losses = time.monotonic(), len(events(self.folder, "worker_lost"))
        if self.over() or status(self.folder) != "running" or not getattr(self, kind)():
            return None
        seen = len(self.rounds())
        self.wait(lambda: len(self.rounds()) > seen + 1, "the run to go on")
        if self.over() and self.orchestrator.returncode:
            output = self.orchestrator.output()
            expected = "orchestrator" in kind or kind in ("kill_in_checkpoint", "full_disk")
            # The run may stop for a worker's fault only if none is left, or if they have never all been connected.
            assert expected or "0 of 3 workers" in output or "give each an --address" in output, output
            self.require_no_process()
            seconds = time.monotonic() - self.began
            self.launch("resume", "out")
            return "resumed", seconds
        outcome = "rolled back" if len(events(self.folder, "worker_lost")) > losses else "unharmed"
        return outcome, time.monotonic() - self.began

    def require_no_process(self):
        until(lambda: all(worker.poll() is not None for worker in self.workers), "the workers to exit by themselves")
        assert not self.lab.processes()
        for process in self.orchestrator, *self.workers:
            assert "Traceback" not in process.output(), process.output()
            assert process.returncode in (0, 1, 130, -signal.SIGKILL), process.output()

    def given_up(self, *workers):
        pids = {worker.pid for worker in workers}
        self.wait(lambda: pids & {event["pid"] for event in events(self.folder, "worker_lost")}, "the loss to be named")
        return not self.over() or self.orchestrator.returncode

    def replace(self, worker):
        if not self.over() and self.chance.random() < 0.7:
            with contextlib.suppress(FileNotFoundError):
                self.workers.append(self.lab.join(worker.host))

    def kill_worker(self):
        (worker := self.victim()).kill()
        self.replace(worker)
        return self.given_up(worker)

    def freeze_worker(self):
        (worker := self.victim()).send_signal(signal.SIGSTOP)
        self.replace(worker)
        struck = self.given_up(worker)
        worker.send_signal(signal.SIGCONT)
        until(lambda: worker.poll() is not None, "a worker that was given up to exit")
        return struck

    def kill_orchestrator(self):
        self.orchestrator.kill()
        return self.orchestrator.wait() == -signal.SIGKILL

    def terminate_orchestrator(self):
        self.orchestrator.terminate()
        return self.orchestrator.wait(60) == 130

    def kill_in_checkpoint(self):
        draft = self.folder / "checkpoint" / ".state.npz.part"
        self.wait(lambda: not draft.exists(), "the draft that an earlier kill left to go")
        while until(lambda: draft.exists() or self.over(), "a checkpoint", pause=0.0002) and not self.over():
            self.orchestrator.send_signal(signal.SIGSTOP)
            time.sleep(0.05)
            if draft.exists():
                return self.kill_orchestrator()
            self.orchestrator.send_signal(signal.SIGCONT)
        return False

    def reset_connections(self):
        host = self.chance.choice([self.lab.head, self.victim().host])
        with host.firewall("meta l4proto tcp counter reject with tcp reset"):
            time.sleep(self.chance.uniform(0.15, 0.4))
            return "packets 0 " not in host.run("nft", "list ruleset")

    def partition_that_heals(self):
        host = self.chance.choice([self.lab.head, self.victim().host])
        with self.isolated(host):
            time.sleep(self.chance.uniform(0.1, 0.8) * PATIENCE)
            return not self.over()

    def partition_that_lasts(self):
        worker = self.victim()
        with self.isolated(worker.host):
            struck = self.given_up(worker)
            until(lambda: worker.poll() is not None, "a worker that is cut off to exit")
        self.replace(worker)
        return struck

    def cut_between_workers(self):
        """The orchestrator still reaches both."""
        one, *others = self.chance.sample(self.members(), len(self.members())) or [None]
        if not (others := [other for other in others if other.host is not one.host]):
            return False
        with self.isolated(one.host, [others[0].host]):
            return self.given_up(*self.members())

    @contextlib.contextmanager
    def isolated(self, host, others=None):
        others = others or [other for other in [self.lab.head, *self.lab.hosts] if other is not host]
        with contextlib.ExitStack() as stack:
            stack.enter_context(host.firewall(*(f"ip saddr {other.address} drop" for other in others)))
            for other in others:
                stack.enter_context(other.firewall(f"ip saddr {host.address} drop"))
            yield

    def full_disk(self):
        filler = self.lab.head.folder / "filler"
        with filler.open("wb", buffering=0) as file:

            def fill():
                with contextlib.suppress(OSError):
                    file.write(bytes(2**25))

            self.wait(fill, "the run to meet the full disk")
        filler.unlink()
        if self.orchestrator.returncode:
            assert "No space left on device" in self.orchestrator.output(), self.orchestrator.output()
        return self.orchestrator.returncode

    def finish(self, expected):
        assert self.orchestrator.wait(300) == 0, self.orchestrator.output()
        self.require_no_process()
        result = load(self.folder)
        assert result.status == "finished"
        assert_same_bits(result, expected)
        assert result.events[-1]["event"] in ("run_finished", "checkpoint")
        shutil.rmtree(self.folder)


def campaign(folder, faults, seed, tell=lambda line: None):
    """Return the number of runs, and the (outcome, seconds) of each fault, by kind. The kinds take turns."""
    chance, results, waiting, runs = random.Random(seed), defaultdict(list), [], 0
    while len(waiting) < faults:
        waiting += chance.sample(KINDS, len(KINDS))
    del waiting[faults:]
    expected = run(SCENARIO, folder / "expected", report=False, progress=False)
    with Lab(folder) as lab:
        (lab.head.folder / "scenario.toml").write_text(tomli_w.dumps(SCENARIO))
        while waiting:
            runs += 1
            assert runs <= 2 * faults + 2, "the runs end before the faults strike"
            trial = Trial(lab, chance)
            # A moment below 0 is while the workers load and connect, before the first checkpoint.
            for moment in sorted(chance.uniform(-0.1, 0.85) * SCENARIO["rounds"] for _ in waiting[:FAULTS_PER_RUN]):
                trial.wait(lambda: [0, *trial.rounds()][-1] >= moment, "the next moment")  # noqa: B023
                time.sleep(chance.uniform(0, 0.05))
                if result := trial.strike(waiting[0]):
                    tell(f"run {runs}, round {max(moment, 0):.0f}: {waiting[0]}, {result[0]} in {result[1]:.1f} s")
                    results[waiting.pop(0)].append(result)
            trial.finish(expected)
    return runs, results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if obstacle():
        sys.exit(obstacle())
    folder = Path(tempfile.mkdtemp(prefix="gossiplab-faults-"))
    print(f"Logs are in {folder}, and stay there if a run fails.", flush=True)
    runs, results = campaign(folder, options.faults, options.seed, lambda line: print(line, flush=True))
    shutil.rmtree(folder)
    print(f"\n{options.faults} faults in {runs} runs, all with the bits of an undisturbed one.\n")
    print("| Fault | Count | Unharmed | Rolled back | Resumed | Longest, s |\n|---|---|---|---|---|---|")
    for kind in filter(results.get, KINDS):
        outcomes, seconds = zip(*results[kind], strict=True)
        counts = " | ".join(str(outcomes.count(name)) for name in ("unharmed", "rolled back", "resumed"))
        print(f"| {kind.replace('_', ' ')} | {len(outcomes)} | {counts} | {max(seconds):.0f} |")


if __name__ == "__main__":
    main()
