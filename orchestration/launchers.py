"""Launchers start `worker` somewhere and say when it has ended. All else goes over the control socket."""

import os
import secrets
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from .invitation import Invitation


class Launcher:
    host = "127.0.0.1"  # where the orchestrator listens
    ports: range | None = None
    replaces = True  # whether `start` can be called again for a worker that was lost
    join_seconds: float | None = 120.0

    def start(self, invitation: Invitation, count: int) -> None:
        raise NotImplementedError

    def ended(self) -> dict[str, str]:
        """The names of workers that are known to have ended, each with how."""
        return {}

    def stop(self, name: str) -> None:
        """End a worker that has been given up."""

    def waiting(self, missing: int) -> str | None:
        """What to tell the user while workers are missing."""
        return None

    def close(self) -> None:
        """Leave nothing behind. The workers that could be reached have been told to leave."""


class Processes(Launcher):
    """Workers on this machine. They have sessions of their own, so that Ctrl-C reaches only the orchestrator."""

    def __init__(self) -> None:
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, invitation: Invitation, count: int) -> None:
        for _ in range(count):
            name = secrets.token_hex(8)
            process = self._processes[name] = subprocess.Popen(
                [sys.executable, "-P", "-m", "gossiplab.orchestration.worker", name],  # -P: not the user's modules
                stdin=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
            assert process.stdin
            process.stdin.write(invitation.dumps().encode())

    def ended(self) -> dict[str, str]:
        codes = {name: process.poll() for name, process in self._processes.items()}
        return {
            name: f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
            for name, code in codes.items()
            if code is not None
        }

    def stop(self, name: str) -> None:
        with self._processes.pop(name) as process:
            process.kill()

    def close(self) -> None:
        for name in list(self._processes):
            self.stop(name)


class JoinFile(Launcher):
    """The user starts the workers, each with a copy of a file."""

    replaces = False
    join_seconds = None

    def __init__(self, host: str, ports: range | None, path: Path) -> None:
        self.host, self.ports, self._path = host, ports, path
        self._written = False

    def start(self, invitation: Invitation, count: int) -> None:
        invitation.write(self._path)
        self._written = True

    def waiting(self, missing: int) -> str:
        command = f"gossiplab worker {shlex.quote(str(self._path))}"
        return f"Waiting for {missing} more. On each host, with a copy of the join file, run: {command}"

    def close(self) -> None:
        if self._written:
            self._path.unlink(missing_ok=True)
