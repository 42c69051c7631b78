"""A Dask cluster for one study: its scheduler in this process, and a Dask worker on each host, started over ssh.

Dask's own SSHCluster puts a worker's options and all of Dask's configuration on the remote command line, where every
user of the host could read a TLS key. Here they go through ssh's standard input, whose end also ends the worker.
"""

import asyncio
import contextlib
import errno
import json
import logging
import os
import shlex
import sys
import tempfile
import threading
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

import asyncssh
import distributed

from ..network.addresses import advertised, bracketed, facing, resolved
from ..network.errors import InputError
from .dask_tasks import ANSWER_SECONDS, DaskTasks

_READY = "gossiplab: ready"
_START_SECONDS = 120.0
# Dask serves plain HTTP even with no dashboard. It is kept to loopback here, and stopped once the node is up.
_NO_DASHBOARD: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


class SshCluster(DaskTasks):
    advice = "; each host needs a way to the address of --listen"

    def __init__(self, count: int, host: str | None, ports: range | None, hosts: Sequence[str]) -> None:
        super().__init__(count or len(hosts), host, ports, "")
        self._hosts = hosts[: self.count]
        self._connections: list[asyncssh.SSHClientConnection] = []
        self._processes: list[asyncssh.SSHClientProcess[str]] = []
        self._echoes: list[asyncio.Task[None]] = []
        self._scheduler: distributed.Scheduler | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._logger = logging.getLogger("distributed")
        self._level = self._logger.level

    def _wait(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def open(self) -> None:
        self._logger.setLevel(logging.CRITICAL)  # the orchestrator says what matters, once
        self._thread.start()
        security = distributed.Security.temporary()
        self._client = self._connect(self._wait(self._build(security)), security=security)

    async def _build(self, security: Any) -> str:
        connections = await _all([self._log_in(host) for host in self._hosts])
        ours = [connection.get_extra_info("sockname")[0] for connection in connections]
        self.host = self.host or min(ours, key=lambda address: address.startswith(("127.", "::1")))
        host = resolved(self.host)
        scheduler = self._scheduler = await _on_a_free_port(
            lambda port: distributed.Scheduler(
                protocol="tls", host=bracketed(host), port=port, security=security, **_NO_DASHBOARD
            ),
            self.worker_ports,
        )
        settings = {
            "scheduler": f"tls://{bracketed(advertised(host))}:{scheduler.port}",
            "host": advertised(host),
            "ports": self.worker_ports and [self.worker_ports.start, self.worker_ports.stop],
            "threads": -(-self.count // len(self._hosts)),
            "certificate": security.tls_ca_file,
            "key": security.tls_worker_key,
        }
        await _all([self._launch(*pair, settings) for pair in zip(self._hosts, connections, strict=True)])
        return settings["scheduler"]

    async def _log_in(self, host: str) -> asyncssh.SSHClientConnection:
        """With the user's ~/.ssh/config, keys and agent. A host that is not in known_hosts is refused."""
        user, _, name = host.rpartition("@")
        try:
            connection = await asyncssh.connect(
                name.strip("[]"), username=user or (), connect_timeout=ANSWER_SECONDS, agent_forwarding=False
            )
        except asyncssh.HostKeyNotVerifiable:
            mend = f"run `ssh {host}` once, and check its fingerprint"
            raise InputError(f"--hosts: the key of {name} is not the one in known_hosts; {mend}") from None
        except (OSError, ValueError, asyncssh.Error) as error:
            cause = str(error) or "no answer"
            raise InputError(f"--hosts: cannot log in to {host} ({cause}); `ssh {host}` must need no prompt") from None
        self._connections.append(connection)
        return connection

    async def _launch(self, host: str, connection: asyncssh.SSHClientConnection, settings: dict[str, Any]) -> None:
        python = os.environ.get("GOSSIPLAB_REMOTE_PYTHON", sys.executable)
        said = "no answer"
        with contextlib.suppress(OSError, asyncssh.Error):
            async with asyncio.timeout(_START_SECONDS):
                command = shlex.join(["exec", python, "-P", "-m", __name__])
                process = await connection.create_process(command, stderr=asyncssh.STDOUT, errors="replace")
                self._processes.append(process)
                process.stdin.write(json.dumps(settings) + "\n")
                while line := await process.stdout.readline():
                    if line.strip() == _READY:
                        return self._echoes.append(asyncio.create_task(_echo(host, process.stdout)))
                    said = line.strip() or said
        mend = f"it needs gossiplab[cluster] in {python}, or in GOSSIPLAB_REMOTE_PYTHON, and a way to {self.host}"
        raise InputError(f"--hosts: no Dask worker started on {host} ({said}); {mend}")

    def close(self) -> None:
        try:
            super().close()
        finally:
            if self._thread.is_alive():
                self._wait(self._dismantle())
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._thread.join()
            self._loop.close()
            self._logger.setLevel(self._level)

    async def _dismantle(self) -> None:
        for process in self._processes:
            with contextlib.suppress(OSError):
                process.stdin.write_eof()
        if self._echoes:
            await asyncio.wait(self._echoes, timeout=3)  # each ends when its worker has
        for connection in self._connections:
            connection.abort()
        if self._scheduler:
            await asyncio.wait([asyncio.create_task(self._scheduler.close())], timeout=3)
        if rest := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in rest:
                task.cancel()
            await asyncio.wait(rest, timeout=1)


async def _all(coroutines: list[Coroutine[Any, Any, Any]]) -> list[Any]:
    """Let every one end before the first error is raised, so that all that they opened is known."""
    results = await asyncio.gather(*coroutines, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


async def _echo(host: str, output: Any) -> None:
    with contextlib.suppress(OSError, asyncssh.Error):
        while line := await output.readline():
            print(f"{host}: {line}", end="", file=sys.stderr)


async def _on_a_free_port(make: Callable[[int], Any], ports: range | None) -> Any:
    """Start a Dask node. It takes the last free port of the range, where ZeroMQ takes the first."""
    cause = None
    for port in reversed(ports or [0]):
        try:
            node = await make(port)
        except RuntimeError as error:  # how Dask wraps whatever kept a node from starting
            cause = error.__cause__
            if getattr(cause, "errno", None) != errno.EADDRINUSE:
                break
        else:
            node.http_server.stop()
            return node
    raise InputError(f"Dask cannot start: {cause}")


async def _serve(settings: dict[str, Any]) -> None:
    certificate, key = settings["certificate"], settings["key"]
    security = distributed.Security(
        require_encryption=True, tls_ca_file=certificate, tls_worker_cert=certificate, tls_worker_key=key
    )
    with tempfile.TemporaryDirectory() as scratch:
        worker = await _on_a_free_port(
            lambda port: distributed.Worker(
                settings["scheduler"], protocol="tls", host=bracketed(facing(settings["host"])), port=port,
                security=security, nthreads=settings["threads"], memory_limit=0, death_timeout=2 * ANSWER_SECONDS,
                local_directory=scratch, **_NO_DASHBOARD,
            ),
            settings["ports"] and range(*settings["ports"]),
        )  # fmt: skip
        print(_READY, flush=True)
        hung_up = asyncio.Event()
        asyncio.get_running_loop().add_reader(0, hung_up.set)
        await asyncio.wait(map(asyncio.create_task, [hung_up.wait(), worker.finished()]), return_when="FIRST_COMPLETED")


def _main() -> None:
    """What ssh starts on each host."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        asyncio.new_event_loop().run_until_complete(_serve(json.loads(sys.stdin.readline())))
    except InputError as error:
        print(error, flush=True)
    os._exit(0)  # without waiting for the tasks' threads; their workers end with this process


if __name__ == "__main__":
    _main()
