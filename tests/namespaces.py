"""Test hosts: each has its own network, name and folder, and a link to one bridge. None has a route beyond it.

The namespaces have no names. They last only as long as a process in them, so they cannot clash or be left behind.
"""

import contextlib
import functools
import os
import shutil
import subprocess
from pathlib import Path

import psutil
from support import COMMAND

TOOLS = ["ip", "nft", "nsenter", "unshare", "mount", "ss"]


@functools.cache
def obstacle():
    """Why test hosts cannot be made here, or None."""
    if os.geteuid():
        return "only root can make network namespaces"
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        return f"test hosts need {', '.join(missing)}"
    if subprocess.run(["unshare", "--net", "--mount", "--uts", "true"], capture_output=True).returncode:
        return "this machine does not allow namespaces"
    return None


class Host:
    def __init__(self, lab, name, address):
        self.lab, self.name, self.address = lab, name, address
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.holder.stdin.write(b"\n")
        assert self.holder.stdout.read(1), "unshare failed"  # from here on, the holder is in namespaces of its own
        self.network = os.readlink(f"/proc/{self.holder.pid}/ns/net")
        assert self.network != os.readlink("/proc/self/ns/net")
        self.folder = Path(f"/proc/{self.holder.pid}/root{lab.home}")  # its own, as the test sees it
        self.run("mount", "-t", "tmpfs", "-o", "size=32m", "home", lab.home)
        self.run("hostname", name)
        self.run("ip", "link", "set", "lo", "up")

    def _inside(self, command):
        entering = ["nsenter", "--target", self.holder.pid, "--net", "--mount", "--uts", "env", "-C", self.lab.home]
        return [str(word) for word in [*entering, *command]]

    def run(self, *command):
        done = subprocess.run(self._inside(command), capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, *command):
        log = self.lab.logs / f"{len(self.lab.started)}-{self.name}.log"
        with log.open("w") as file:
            process = subprocess.Popen(self._inside(command), stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        process.output, process.host = log.read_text, self
        self.lab.started.append(process)
        return process

    def gossiplab(self, *arguments):
        return self.start(*COMMAND, *arguments)

    def processes(self):
        """All that run on this host."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{process.pid}/ns/net") == self.network and process.pid != self.holder.pid:
                    found.append(process)
        return found

    @contextlib.contextmanager
    def firewall(self, *rules):
        chain = "add table inet test; add chain inet test in { type filter hook input priority 0; }"
        self.run("nft", "; ".join([chain, *(f"add rule inet test in iifname eth0 {rule}" for rule in rules)]))
        try:
            yield
        finally:
            self.run("nft", "delete table inet test")

    def fetch(self, name):
        return shutil.copytree(self.folder / name, self.lab.logs / f"{len(self.lab.started)}-{name}")


class Lab:
    """`head` is for the orchestrator, and `hosts` are for workers."""

    def __init__(self, folder, hosts=3):
        self.home, self.logs, self.started, self._all = folder / "home", folder / "logs", [], []
        self.home.mkdir(parents=True)
        self.logs.mkdir()
        self._count = hosts

    def __enter__(self):
        try:
            switch = self._add("switch", None)
            switch.run("ip", "link", "add", "name", "bridge0", "up", "type", "bridge")
            for number in range(1, self._count + 2):
                host = self._add(f"host{number}", f"10.77.0.{number}")
                peer = ["peer", "name", "eth0", "netns", host.holder.pid]
                switch.run("ip", "link", "add", "name", f"port{number}", "type", "veth", *peer)
                switch.run("ip", "link", "set", "dev", f"port{number}", "master", "bridge0", "up")
                host.run("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
                host.run("ip", "link", "set", "dev", "eth0", "up")
        except BaseException:
            self.__exit__()
            raise
        _, self.head, *self.hosts = self._all
        return self

    def _add(self, name, address):
        self._all.append(Host(self, name, address))
        return self._all[-1]

    def join(self, host, *options):
        """Copy the join file from the head, and start a worker."""
        shutil.copy(self.head.folder / "join.json", host.folder / "copy.part")
        (host.folder / "copy.part").replace(host.folder / "join.json")
        return host.gossiplab("worker", "join.json", *options)

    def processes(self):
        return [process for host in self._all for process in host.processes()]

    def __exit__(self, *_):
        for process in self.processes():  # nothing runs on these hosts that this lab did not start
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self.started:
            process.wait()
        for host in self._all:
            with host.holder:
                host.holder.kill()
