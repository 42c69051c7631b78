"""Launchers start `worker` somewhere and say when it has ended. All else goes over the control socket."""

import contextlib
import fcntl
import itertools
import os
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO

from ..network.errors import InputError
from .invitation import Invitation

LOOPBACK = "127.0.0.1"


class Launcher:
    distant = True  # whether workers may be on other hosts
    join_seconds = 120.0  # for the first workers to come
    restart_seconds = 0.0  # for a replacement to come, beyond the run's patience
    advice = ""  # for when they do not

    def __init__(self, count: int, host: str | None = None, ports: range | None = None) -> None:
        """The orchestrator listens on `host` and one of `ports`. A range of several is the workers' too."""
        self.count, self.host, self.ports = count, host or "", ports
        self.worker_ports = ports if ports and len(ports) > 1 else None

    def open(self) -> None:
        """Settle `host` and `count`, where the user has not."""
        self.host = self.host or LOOPBACK

    def start(self, invitation: Invitation, count: int) -> None:
        """Start workers, each with a new ticket."""
        raise NotImplementedError

    def tend(self) -> None:
        """Called again and again while workers are missing."""

    def ended(self) -> dict[str, str]:
        """The tickets of workers that are known to have ended, each with how."""
        return {}

    def stop(self, ticket: str) -> None:
        """End a worker that has been given up."""

    def waiting(self, missing: int) -> str | None:
        """What to tell the user while workers are missing."""
        return None

    def close(self) -> None:
        """Leave nothing behind."""


class WorkerProcess:
    """It gets the invitation through a pipe, where no other user can read it, and ends when that pipe is closed."""

    def __init__(self, invitation: str, *arguments: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "gossiplab.orchestration.worker", *arguments],  # -P: no user's modules
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for the orchestrator alone, which needs the workers for a checkpoint
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # `ending` says why
            self._process.stdin.write(invitation.encode())

    def confine(self, place: int, count: int) -> None:
        """Give it the `place`-th of `count` equal shares of the cores, so its messages stay on cores of its own."""
        if hasattr(os, "sched_setaffinity") and len(cores := sorted(os.sched_getaffinity(0))) >= count:
            with contextlib.suppress(OSError):  # it has ended already
                os.sched_setaffinity(self._process.pid, cores[place::count])

    def ending(self) -> str | None:
        if (code := self._process.poll()) is None:
            return None
        names = {-number: number.name for number in signal.Signals}
        return f"was ended by {names[code]}" if code in names else f"exited with status {code}"

    def stop(self) -> None:
        with self._process:
            self._process.kill()


class Processes(Launcher):
    """Workers on this machine."""

    distant = False
    restart_seconds = 60.0

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._processes: dict[str, WorkerProcess] = {}
        self._places: dict[str, int] = {}

    def start(self, invitation: Invitation, count: int) -> None:
        for _ in range(count):
            ticket = secrets.token_hex(8)
            self._processes[ticket] = WorkerProcess(invitation.dumps(), ticket, "tethered")
            taken = {self._places.get(other) for other in self._processes}
            self._places[ticket] = next(place for place in itertools.count() if place not in taken)
            self._processes[ticket].confine(self._places[ticket], self.count)

    def ended(self) -> dict[str, str]:
        return {ticket: how for ticket, process in self._processes.items() if (how := process.ending())}

    def stop(self, ticket: str) -> None:
        self._processes.pop(ticket).stop()

    def close(self) -> None:
        for ticket in list(self._processes):
            self.stop(ticket)


class JoinFile(Launcher):
    """The user starts the workers, each with a copy of a file. It is locked for as long as its run lives."""

    join_seconds = float("inf")

    def __init__(self, count: int, host: str | None, ports: range | None, path: Path) -> None:
        super().__init__(count, host, ports)
        self._path, self._address = path, ""
        self._file: IO[bytes] | None = None

    def start(self, invitation: Invitation, count: int) -> None:
        if self._file:
            return
        try:
            self._require_stale()
            descriptor, draft = tempfile.mkstemp(prefix=".join-", dir=self._path.parent)  # with the mode 0600
            file = os.fdopen(descriptor, "wb", buffering=0)
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
                file.write(invitation.dumps().encode())
                os.replace(draft, self._path)  # whoever waits for the file never sees half of it
            finally:
                Path(draft).unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"cannot write the join file {self._path}: {error.strerror}; give another path") from None
        self._file, self._address = file, invitation.address

    def _require_stale(self) -> None:
        """Only the join file of a run that was killed is ever replaced."""
        if not self._path.exists():
            return
        try:
            if not self._path.is_file():
                raise InputError("not a file")
            with self._path.open("rb") as file:
                Invitation.loads(file.read(4096), "")
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except InputError:
            raise InputError(f"{self._path} exists, and is never overwritten; give another --join-file") from None
        except BlockingIOError:
            raise InputError(f"{self._path} belongs to a run that is still going; give another --join-file") from None

    def waiting(self, missing: int) -> str:
        command = f"gossiplab worker {shlex.quote(str(self._path))}"
        return f"Waiting at {self._address} for {missing} more. On each host, with a copy of the file, run: {command}"

    def close(self) -> None:
        if self._file:
            with self._file, contextlib.suppress(OSError):
                self._path.unlink()
