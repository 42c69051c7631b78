"""Where the user asks for a run to take place, and the crew that this gives."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..network.errors import InputError
from .crew import Crew, Workers
from .interruption import Interruption
from .launchers import JoinFile, Launcher, Processes
from .progress import Progress
from .scenario import Placement


@dataclass
class Venue:
    listen: str | None = None
    join_file: str | Path | None = None
    dask: str | None = None
    hosts: Sequence[str] | None = None
    client: Any = None

    def launcher(self, placement: Placement) -> Launcher | None:
        """None where the agents live in the orchestrator's process."""
        if self.join_file is not None:
            if placement.workers == "auto":
                raise InputError("--join-file needs --workers, the number of workers to wait for")
            return JoinFile(*_endpoint(self.listen or Launcher.host), Path(self.join_file))
        if self.listen is not None:
            raise InputError("--listen needs --join-file, --dask or --hosts, to say how workers will come")
        return None if placement.workers in ("auto", 1) else Processes()

    def crew(self, placement: Placement, interruption: Interruption, progress: Progress) -> Crew:
        if (launcher := self.launcher(placement)) is None:
            return Crew()
        count = 1 if placement.workers == "auto" else placement.workers
        return Workers(launcher, count, placement.patience, interruption, progress.tell)


def _endpoint(text: str) -> tuple[str, range | None]:
    if not (match := re.fullmatch(r"(?:\[([^\]]+)\]|([^:]+))(?::(\d+))?", text)):
        raise InputError(f"--listen {text}: write HOST or HOST:PORT, with an IPv6 address in square brackets")
    return match[1] or match[2], port_range(match[3]) if match[3] else None


def port_range(text: str) -> range:
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]) < 2**16:
        raise InputError(f"`{text}` is no range of ports; write A-B, with 0 < A ≤ B < 65536")
    return range(int(match[1]), int(match[2] or match[1]) + 1)
