"""Workers as tasks on a Dask cluster. Dask places and watches them, and carries nothing else."""

import contextlib
import secrets
import time
from collections import Counter
from typing import Any
from urllib.parse import urlsplit

import distributed

from ..network.addresses import facing
from ..network.errors import InputError, RunError
from .invitation import Invitation
from .launchers import LOOPBACK, Launcher, WorkerProcess

ANSWER_SECONDS = 15.0  # for the scheduler


class _Errand:
    """A task's function. Dask logs a task's arguments, so the invitation is not one of them."""

    def __init__(self, invitation: Invitation, ticket: str) -> None:
        self._invitation, self._ticket = invitation.dumps(), ticket

    def __call__(self) -> None:
        """The worker is a process of its own: it can be killed, and never holds up Dask's heartbeats."""
        worker = distributed.get_worker()
        task, process = worker.state.tasks[worker.get_current_task()], WorkerProcess(self._invitation, self._ticket)
        try:
            while task.state != "cancelled" and worker.status.name not in ("closing", "closed"):
                if how := process.ending():
                    if how == "exited with status 0":
                        return
                    raise ChildProcessError(how)
                time.sleep(0.1)
        finally:
            process.stop()


class DaskTasks(Launcher):
    """Each worker takes one thread of the cluster, on the least used host."""

    restart_seconds = 15.0
    advice = "; the cluster needs a free thread for each, this gossiplab, and a way to the address of --listen"

    def __init__(self, count: int, host: str | None, ports: range | None, address: str, client: Any = None) -> None:
        super().__init__(count, host, ports)
        self._address, self._borrowed = address, client is not None
        self._client: Any = client
        self._tasks: dict[str, tuple[str, distributed.Future]] = {}  # by ticket, with the Dask worker's address
        self._queued: list[Invitation] = []
        self._losses: Counter[str] = Counter()

    def open(self) -> None:
        if not self._borrowed:
            self._client = self._connect(self._address)
        elif getattr(self._client, "status", None) != "running" or not hasattr(self._client, "submit"):
            raise InputError("`client` should be a running distributed.Client")
        if self._client.asynchronous:
            raise InputError("`client` is asynchronous; give one that is not, or its scheduler's address as `dask`")
        scheduler = self._client.scheduler.address
        self.host = self.host or (LOOPBACK if scheduler.startswith("inproc") else facing(_host_of(scheduler)))
        self.count = self.count or len(self._threads())
        if not self.count:
            raise InputError(f"the Dask cluster at {scheduler} has no workers yet; wait for them, or give --workers")

    def _connect(self, address: str, **options: Any) -> Any:
        if not address.strip():  # Dask would start a cluster of its own
            raise InputError("--dask needs the address of a scheduler, such as tcp://HOST:8786")
        try:
            return distributed.Client(address, timeout=ANSWER_SECONDS, set_as_default=False, **options)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None

    def _threads(self) -> dict[str, int]:
        try:
            return self._client.nthreads(callback_timeout=ANSWER_SECONDS)
        except (OSError, RuntimeError, AttributeError):  # a client that has lost its scheduler has None for it
            raise RunError("the Dask scheduler does not answer") from None

    def start(self, invitation: Invitation, count: int) -> None:
        self._queued += [invitation] * count
        self.tend()

    def tend(self) -> None:
        threads = self._threads() if self._queued else {}
        while self._queued:
            used = Counter(address for address, future in self._tasks.values() if not future.done())
            hosts = Counter(map(_host_of, used.elements()))
            free = [
                (self._losses[address], used[address], hosts[_host_of(address)], address)
                for address, count in threads.items()
                if used[address] < count
            ]
            if not free:
                return
            address, ticket = min(free)[-1], secrets.token_hex(8)
            # Pinned, so that Dask does not rerun it elsewhere. Should it all the same, the ticket is refused.
            errand = _Errand(self._queued.pop(), ticket)
            future = self._client.submit(errand, key=f"gossiplab-{ticket}", workers=[address], pure=False, retries=0)
            self._tasks[ticket] = address, future

    def ended(self) -> dict[str, str]:
        endings = {}
        for ticket, (address, future) in self._tasks.items():
            if future.status == "error":
                error = future.exception()
                how = str(error) if isinstance(error, ChildProcessError) else f"failed with {error!r}"
                endings[ticket] = f"{how} under the Dask worker {address}"
        return endings

    def stop(self, ticket: str) -> None:
        address, future = self._tasks.pop(ticket)
        self._losses[address] += 1
        future.release()  # which cancels the task, without waiting for the scheduler

    def waiting(self, missing: int) -> str | None:
        return f"Waiting for {len(self._queued)} more free threads in the Dask cluster." if self._queued else None

    def close(self) -> None:
        for ticket in list(self._tasks):
            self.stop(ticket)
        if self._client is not None and not self._borrowed:
            with contextlib.suppress(OSError):
                self._client.close(timeout=5)


def _host_of(address: str) -> str:
    return urlsplit(address).hostname or ""
