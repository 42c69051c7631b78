"""Three hosts and a head, in network namespaces with no common folder and no route to anywhere else."""

import shlex
import shutil
import signal
import sys

import psutil
import pytest
import tomli_w
from fault_campaign import KINDS, campaign
from namespaces import Lab, obstacle
from support import COMMAND, assert_same_bits
from watching import NOISY, events, until

from gossiplab.analysis import load
from gossiplab.orchestration import run

pytestmark = pytest.mark.slow
# Each point costs a call on the workers, so the run lasts long enough to be disturbed however fast a round is.
SCENARIO = NOISY | {
    "rounds": 4000,
    "record": {"points": 2000, "checkpoint_seconds": 0.1},
    "placement": {"patience": 3.0},
}
RUN = ["run", "scenario.toml", "--out", "out", "--no-report"]
ENDLESS = "rounds=10000000000"
PORTS = "7000-7009"
FIREWALL = ["ct state established accept", f"tcp dport != {{ 22, {PORTS} }} drop"]

# A route is looked up by connecting a datagram socket, which leaves no other trace.
AUDIT = """import sys
def note(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        with open({log!r}, "a") as file:
            print(arguments[1][0], file=file)
sys.addaudithook(note)
"""


@pytest.fixture(autouse=True)
def possible():
    if obstacle():
        pytest.skip(obstacle())


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return run(SCENARIO, tmp_path_factory.mktemp("expected"), report=False)


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        (lab.head.folder / "scenario.toml").write_text(tomli_w.dumps(SCENARIO))
        lab.out = lab.head.folder / "out"
        yield lab


def under_way(lab, orchestrator):
    until(lambda: events(lab.out, "checkpoint") or orchestrator.poll() is not None, "a checkpoint")
    assert orchestrator.poll() is None, orchestrator.output()


def require_finished(lab, orchestrator, expected, hosts=("host2", "host3", "host4")):
    assert orchestrator.wait(200) == 0, orchestrator.output()
    assert "Traceback" not in orchestrator.output()
    result = load(lab.out)
    assert_same_bits(result, expected)
    assert result.manifest["placement"]["hosts"] == list(hosts)


def running(lab, word):
    return [process for process in lab.processes() if word in " ".join(_command_of(process))]


def _command_of(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


def joined(lab, *options):
    orchestrator = lab.head.gossiplab(*RUN, "--workers", 3, "--join-file", "join.json", *options)
    until((lab.head.folder / "join.json").exists, "the join file")
    return orchestrator


def test_join_files_give_the_bits_of_one_process_through_a_firewall(lab, expected):
    with lab.head.firewall(*FIREWALL), lab.hosts[0].firewall(*FIREWALL), lab.hosts[1].firewall(*FIREWALL):
        orchestrator = joined(lab, "--listen", f"{lab.head.address}:7000", "--group-size", 1)
        workers = [lab.join(host, "--address", host.address, "--ports", PORTS) for host in lab.hosts]
        require_finished(lab, orchestrator, expected)
        assert [worker.wait(30) for worker in workers] == [0, 0, 0]
    assert not lab.processes()
    assert all([path.name for path in host.folder.iterdir()] == ["join.json"] for host in lab.hosts)


def test_a_worker_that_its_peers_cannot_reach_is_named_before_round_0(lab):
    hidden = lab.hosts[1]
    with hidden.firewall(f"ip saddr != {lab.head.address} drop"):
        orchestrator = joined(lab, "--listen", lab.head.address)
        astray = lab.join(hidden, "--address", lab.hosts[0].address)
        assert astray.wait(60) == 2
        assert "give an address of this host" in astray.output()
        workers = [lab.join(host) for host in lab.hosts]
        assert orchestrator.wait(100) == 1
    assert "cannot be reached by" in (last := orchestrator.output().splitlines()[-1])
    assert f"on {hidden.name}" in last
    assert not events(lab.out, "round")
    assert all(worker.wait(30) is not None for worker in workers)


@pytest.fixture
def dask(lab):
    pytest.importorskip("distributed")
    command, address = [sys.executable, "-P", "-m", "dask"], f"tcp://{lab.head.address}:8786"
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    lab.scheduler = lab.head.start(*command, "scheduler", "--host", lab.head.address, "--port", 8786, *quiet)
    lab.dask_workers = [
        host.start(*command, "worker", address, "--host", host.address, "--nthreads", 1, "--no-nanny", *quiet)
        for host in lab.hosts
    ]
    until(lambda: all("Registered to" in worker.output() for worker in lab.dask_workers), "the Dask workers")
    return address


def test_a_dask_cluster_gives_the_bits_of_one_process_and_survives_its_workers(lab, dask, expected):
    require_finished(lab, lab.head.gossiplab(*RUN, "--workers", 3, "--dask", dask), expected)
    until(lambda: not running(lab, "orchestration.worker"), "the workers to end", 20)
    shutil.rmtree(lab.out)

    script = (
        f"from distributed import Client\nfrom gossiplab.orchestration import run\nwith Client({dask!r}) as client:\n"
    )
    script += "    run('scenario.toml', 'out', client=client, report=False)\n    assert len(client.nthreads()) == 2"
    orchestrator = lab.head.start(sys.executable, "-c", script)
    under_way(lab, orchestrator)
    frozen = next(process for process in running(lab, "orchestration.worker") if process in lab.hosts[0].processes())
    frozen.send_signal(signal.SIGSTOP)
    until(lambda: len(events(lab.out, "groups_loaded")) == 6, "a replacement")
    lab.dask_workers[2].kill()
    require_finished(lab, orchestrator, expected, ["host2", "host3"])
    assert [event["host"] for event in events(lab.out, "worker_lost")] == ["host2", "host4"]
    assert all(event["round"] > 0 for event in events(lab.out, "rolled_back"))
    until(lambda: not running(lab, "orchestration.worker"), "the workers to end", 20)
    assert not any("secret_key" in process.output() for process in lab.started)


def test_a_run_ends_when_its_dask_scheduler_dies(lab, dask):
    orchestrator = lab.head.gossiplab(*RUN, "--dask", dask, "--set", ENDLESS)
    under_way(lab, orchestrator)
    lab.scheduler.kill()
    assert orchestrator.wait(120) == 1
    assert orchestrator.output().splitlines()[-1].endswith("to go on: gossiplab resume out")
    assert load(lab.out).status == "failed"
    until(lambda: not running(lab, "orchestration.worker"), "the workers to end", 20)


@pytest.fixture
def ssh(lab, tmp_path):
    """Start an sshd on each host, and return what to put before a command for it to have the user's keys."""
    pytest.importorskip("distributed")
    pytest.importorskip("asyncssh")
    if not (sshd := shutil.which("sshd")) or not shutil.which("ssh-keygen"):
        pytest.skip("this needs sshd and ssh-keygen")
    (audit := tmp_path / "audit").mkdir()
    (audit / "sitecustomize.py").write_text(AUDIT.format(log=str(tmp_path / "called")))
    (keys := lab.head.folder / ".ssh").mkdir()
    lab.head.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", ".ssh/id_ed25519")
    known = []
    for host in lab.hosts:
        host.run("sh", "-c", "mount -t tmpfs run /run && mkdir -m 755 /run/sshd")
        host.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
        shutil.copy(keys / "id_ed25519.pub", host.folder / "authorized")
        known.append(f"{host.address} {(host.folder / 'key.pub').read_text()}")
        options = [f"AuthorizedKeysFile={lab.home}/authorized", f"ListenAddress={host.address}", "StrictModes=no"]
        options += ["PidFile=none", "PasswordAuthentication=no", f"SetEnv=PYTHONPATH={audit}"]
        server = host.start(sshd, "-De", "-f", "/dev/null", "-h", lab.home / "key", *(f"-o{item}" for item in options))
        until(lambda: "Server listening" in server.output(), "sshd")  # noqa: B023
    (keys / "known_hosts").write_text("".join(known))
    (keys / "config").write_text(f"Host third\n  HostName {lab.hosts[2].address}\n")
    return ["env", "-u", "SSH_AUTH_SOCK", f"HOME={lab.home}", f"PYTHONPATH={audit}"]


def test_hosts_over_ssh_give_the_bits_of_one_process(lab, ssh, expected, tmp_path):
    hosts = f"{lab.hosts[0].address},root@{lab.hosts[1].address},third"
    orchestrator = lab.head.start(*ssh, *COMMAND, *RUN, "--hosts", hosts, "--listen", f"{lab.head.address}:{PORTS}")
    under_way(lab, orchestrator)
    orchestrator.send_signal(signal.SIGSTOP)
    for host in lab.head, *lab.hosts:
        for line in host.run("ss", "-Hltn").splitlines():
            address, _, port = line.split()[3].rpartition(":")
            assert address == host.address
            assert int(port) in (22, *range(7000, 7010))
    for process in lab.processes():
        shown = " ".join([*process.cmdline(), *process.environ().values()])
        assert "PRIVATE KEY" not in shown
        assert "secret_key" not in shown
    orchestrator.send_signal(signal.SIGCONT)
    require_finished(lab, orchestrator, expected)
    until(lambda: not running(lab, "gossiplab.orchestration"), "all to end", 20)
    assert set((tmp_path / "called").read_text().split()) <= {host.address for host in [lab.head, *lab.hosts]}


def test_the_cluster_over_ssh_admits_no_stranger_and_ends_with_a_killed_orchestrator(lab, ssh):
    orchestrator = lab.head.start(*ssh, *COMMAND, *RUN, "--hosts", lab.hosts[0].address, "--set", ENDLESS)
    under_way(lab, orchestrator)
    for line in lab.head.run("ss", "-Hltn").splitlines():
        stranger = lab.hosts[1].start(
            sys.executable, "-c", f"import distributed; distributed.Client('tcp://{line.split()[3]}', timeout=1)"
        )
        assert stranger.wait(60) == 1
        assert "Timed out trying to connect" in stranger.output() or "handshake" in stranger.output()
    assert orchestrator.poll() is None
    orchestrator.kill()
    until(lambda: not running(lab, "gossiplab.orchestration"), "all to end", 20)


def test_ctrl_c_over_ssh_leaves_a_run_that_a_piped_join_file_resumes(lab, ssh, expected):
    first = lab.hosts[0].address
    orchestrator = lab.head.start(*ssh, *COMMAND, *RUN, "--hosts", first, "--workers", 2)
    under_way(lab, orchestrator)
    orchestrator.terminate()
    assert orchestrator.wait(60) == 130
    assert orchestrator.output().splitlines()[-1] == "Interrupted. To go on: gossiplab resume out"
    until(lambda: not running(lab, "gossiplab.orchestration"), "all to end", 20)
    options = ["--workers", 1, "--listen", lab.head.address, "--join-file", "join.json", "--no-report"]
    orchestrator = lab.head.gossiplab("resume", "out", *options)
    until((lab.head.folder / "join.json").exists, "the join file")
    client = "ssh -F /dev/null -i .ssh/id_ed25519 -o UserKnownHostsFile=.ssh/known_hosts -o IdentitiesOnly=yes"
    worker = lab.head.start(*ssh, "sh", "-c", f"{client} {first} {shlex.join(COMMAND)} worker /dev/stdin < join.json")
    assert worker.wait(200) == 0, worker.output()
    require_finished(lab, orchestrator, expected, ["host2"])


def test_a_host_with_an_unknown_key_or_no_python_is_named(lab, ssh):
    first, second = (host.address for host in lab.hosts[:2])
    known = lab.head.folder / ".ssh" / "known_hosts"
    known.write_text(known.read_text().splitlines()[0])
    for setting, hosts, message in [
        ([], f"{first},{second}", f"the key of {second} is not the one in known_hosts"),
        (["GOSSIPLAB_REMOTE_PYTHON=/no/python"], first, f"no Dask worker started on {first}"),
    ]:
        orchestrator = lab.head.start(*ssh, *setting, *COMMAND, *RUN, "--hosts", hosts)
        assert orchestrator.wait(100) == 2
        assert message in orchestrator.output()
        assert len(orchestrator.output().splitlines()) == 1
        assert not lab.out.exists()


def test_a_short_campaign_of_faults(tmp_path):
    _, results = campaign(tmp_path, faults=len(KINDS), seed=0)
    assert sorted(results) == sorted(KINDS)
