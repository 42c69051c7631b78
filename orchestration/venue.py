"""Where the user asks for a run to take place, and the crew that this gives."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..network.addresses import port_range
from ..network.errors import InputError
from .crew import Crew
from .interruption import Interruption
from .launchers import JoinFile, Launcher, Processes
from .progress import Progress
from .remote_crew import RemoteCrew
from .scenario import Placement


@dataclass
class Venue:
    listen: str | None = None
    join_file: str | Path | None = None
    dask: str | None = None
    hosts: str | Sequence[str] | None = None
    client: Any = None

    def __post_init__(self) -> None:
        ways = {"--join-file": self.join_file, "--dask": self.dask, "--hosts": self.hosts, "client": self.client}
        given = [name for name, value in ways.items() if value is not None]
        if len(given) > 1:
            raise InputError(f"{given[0]} and {given[1]} are two ways to get workers; keep one")
        if self.listen is not None and not given:
            raise InputError("--listen needs --join-file, --dask or --hosts, to say how workers will come")
        needed = ["distributed", "asyncssh", "cryptography"] if self.hosts is not None else ["distributed"]
        if given and self.join_file is None and not all(map(find_spec, needed)):
            raise InputError(f"{given[0]} needs Dask; install it with: pip install 'gossiplab[cluster]'")
        self._endpoint = (None, None) if self.listen is None else _endpoint(self.listen)
        names = self.hosts.split(",") if isinstance(self.hosts, str) else self.hosts or []
        self._hosts = [name.strip() for name in names if name.strip()]
        if self.hosts is not None and not self._hosts:
            raise InputError("--hosts names no host; write A,B,C")

    @property
    def local(self) -> bool:
        return all(way is None for way in (self.join_file, self.dask, self.hosts, self.client))

    def require_apart(self, folder: Path) -> None:
        if self.join_file is not None and Path(self.join_file).resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"the join file holds a secret key, and a run's folder holds none; keep it out of {folder}"
            )

    def crew(self, placement: Placement, interruption: Interruption, progress: Progress) -> Crew:
        launcher = self._launcher(0 if placement.workers == "auto" else placement.workers)
        return RemoteCrew(launcher, placement.patience, interruption, progress.tell) if launcher else Crew()

    def _launcher(self, count: int) -> Launcher | None:
        """A count of 0 leaves it to the launcher. With no launcher, the agents live in the orchestrator's process."""
        if self.join_file is not None:
            if not count:
                raise InputError("--join-file needs --workers, the number of workers to wait for")
            return JoinFile(count, *self._endpoint, Path(self.join_file))
        if self._hosts:
            from .ssh_cluster import SshCluster

            return SshCluster(count, *self._endpoint, self._hosts)
        if self.dask is not None or self.client is not None:
            from .dask_tasks import DaskTasks

            return DaskTasks(count, *self._endpoint, self.dask or "", self.client)
        return Processes(count) if count > 1 else None


def _endpoint(text: str) -> tuple[str, range | None]:
    if not (match := re.fullmatch(r"(?:\[([^\]]+)\]|([^:]+))(?::([\d-]+))?", text)):
        raise InputError(f"--listen {text}: write HOST, HOST:PORT or HOST:A-B, with an IPv6 address in square brackets")
    return match[1] or match[2], port_range(match[3]) if match[3] else None
