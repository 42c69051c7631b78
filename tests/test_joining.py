"""Who may join a run, over loopback. Workers run on threads here, since each process costs a second or two."""

import asyncio
import contextlib
import gc
import json
import random
import socket
import stat
import threading
import time
from concurrent.futures import Future

import msgpack
import psutil
import pytest
import zmq
from support import assert_same_bits
from watching import NOISY, events, until

from gossiplab.analysis import load
from gossiplab.network.sockets import KeyPair, Sockets
from gossiplab.network.wire import FRAME_LIMIT, PROBE, PROTOCOL, WHOLE, encode
from gossiplab.orchestration import InputError, RunError, resume, run, worker
from gossiplab.orchestration.crew import Crew
from gossiplab.orchestration.host import Host
from gossiplab.orchestration.invitation import Invitation, release


def aside(function, *arguments, **options):
    future = Future()

    def call():
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


class Meeting:
    def __init__(self, folder, overrides=None, workers=2, **options):
        self.out, self.path = folder / "out", folder / "join.json"
        stale = self.path.exists() and self.path.read_text()
        self.run = aside(run, NOISY, self.out, overrides, workers=workers, join_file=self.path, report=False, **options)
        until(lambda: self.run.done() or (self.path.exists() and self.path.read_text() != stale), "the join file")
        assert not self.run.done(), self.run.result()
        self.invitation = Invitation.loads(self.path.read_text(), "")

    def join(self, count=1, **options):
        return [aside(worker.serve, self.invitation, **options) for _ in range(count)]

    def finish(self, workers):
        result = self.run.result(120)
        assert [future.result(60) for future in workers] == [None] * len(workers)
        assert not self.path.exists()
        return result


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return run(NOISY, tmp_path_factory.mktemp("expected"), report=False)


@pytest.fixture
def gate(monkeypatch):
    """Holds workers in the middle of the run, until it is opened."""
    reached, opened, advance = threading.Event(), threading.Event(), Host.advance

    async def held(self, start, stop, names):
        while start > 50 and not opened.is_set():
            reached.set()
            await asyncio.sleep(0.01)
        return await advance(self, start, stop, names)

    monkeypatch.setattr(Host, "advance", held)
    yield reached, opened
    opened.set()


def listening():
    return {item.laddr for item in psutil.Process().net_connections("tcp") if item.status == psutil.CONN_LISTEN}


def free_ports(count):
    """Below the range from which the kernel gives ports to other tests."""
    for first in random.sample(range(20_000, 30_000), 20):
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            for port in range(first, first + count):
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return range(first, first + count)
    raise AssertionError("no free ports")


def test_the_secret_is_private_and_nothing_listens_beyond_loopback(tmp_path, expected, gate, capfd):
    before, meeting = listening(), Meeting(tmp_path)
    assert stat.S_IMODE(meeting.path.stat().st_mode) == 0o600
    assert f"gossiplab worker {meeting.path}" in until(lambda: capfd.readouterr().err, "the command for workers")
    workers = meeting.join(2)
    assert gate[0].wait(120)
    assert {address.ip for address in listening() - before} == {"127.0.0.1"}
    gate[1].set()
    assert_same_bits(meeting.finish(workers), expected)
    said, secret = capfd.readouterr().err, meeting.invitation.secret_key
    assert said.count("Joined: worker") == 2
    assert secret not in said + repr(meeting.invitation)
    for path in filter(lambda path: path.is_file(), meeting.out.rglob("*")):
        assert secret.encode() not in path.read_bytes()


@pytest.mark.parametrize("key", ["none", "the server's public key", "another run's"])
def test_a_caller_without_the_runs_key_is_refused(key):
    server, admitted, other = KeyPair.new(), KeyPair.new(), KeyPair.new()
    with contextlib.closing(Sockets(admitted.public)) as sockets:
        listener = sockets.router(b"server")
        address = sockets.listen(listener, "127.0.0.1", None, server)
        stranger, friend = sockets.context.socket(zmq.DEALER), sockets.context.socket(zmq.DEALER)
        for caller in stranger, friend:
            caller.linger = 0
        refusals = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_DISCONNECTED
        monitor = stranger.get_monitor_socket(refusals)
        if key == "none":
            stranger.connect(address)
        else:
            sockets.connect(stranger, address, other.public if key == "another run's" else server.public, other)
        with contextlib.suppress(zmq.Again):
            stranger.send(b"stranger", zmq.DONTWAIT)
        assert monitor.poll(20_000)
        sockets.connect(friend, address, server.public, admitted)
        friend.send(b"friend")
        assert listener.poll(20_000)
        assert listener.recv_multipart()[1] == b"friend"
        assert not listener.poll(100)
        stranger.disable_monitor()


def test_strangers_and_malformed_frames_do_not_disturb_a_run(tmp_path, expected, gate):
    before, meeting, chance = listening(), Meeting(tmp_path, group_size=3), random.Random(0)
    workers, invitation = meeting.join(2), meeting.invitation
    assert gate[0].wait(120)
    keys = KeyPair(invitation.public_key, invitation.secret_key)
    with contextlib.closing(Sockets()) as sockets:
        ours = listening() - before
        assert len(ours) >= 2
        for host, port in ours:
            address = f"tcp://{host}:{port}"
            with socket.create_connection((host, port)) as plain:
                plain.sendall(chance.randbytes(500))
            caller = sockets.context.socket(zmq.DEALER)  # with the right key, so that the frames reach the decoder
            caller.linger = 0
            closed = caller.get_monitor_socket(zmq.EVENT_DISCONNECTED)
            sockets.connect(
                caller, address, invitation.orchestrator_key if address == invitation.address else keys[0], keys
            )
            for _ in range(50):
                caller.send(chance.randbytes(chance.randrange(30)))
            caller.send_multipart([b"several", b"parts", b""])
            for fields in (
                (0, PROBE, 0, 9, b""),
                (1, WHOLE, 0, 0, b"x"),
                (0, WHOLE, 0, 0, bytes(9999)),
                (0, WHOLE, 0, 0, b"x"),
            ):
                caller.send(msgpack.packb(fields))
            caller.send(bytes(2 * FRAME_LIMIT))
            assert closed.poll(20_000), "a frame over the size limit closes its connection"
            caller.disable_monitor()
        gate[1].set()
        result = meeting.finish(workers)
    assert_same_bits(result, expected)
    assert not events(meeting.out, "worker_lost")


def greet(sockets, invitation, **changes):
    """A worker that greets and then does nothing."""
    caller = sockets.context.socket(zmq.DEALER)
    caller.linger = 0
    keys = KeyPair(invitation.public_key, invitation.secret_key)
    sockets.connect(caller, invitation.address, invitation.orchestrator_key, keys)
    about = {"protocol": PROTOCOL, "release": release(), "host": "elsewhere", "address": "127.0.0.1", "pid": 1}
    caller.send(msgpack.packb((0, WHOLE, 0, 0, encode(about | changes))))
    return caller


def hears(caller, text):
    return until(lambda: caller.poll(20) and text in caller.recv(), f"{text}", pause=0)


def test_a_worker_of_another_version_is_named_before_round_0(tmp_path):
    meeting = Meeting(tmp_path)
    with contextlib.closing(Sockets()) as sockets:
        caller = greet(sockets, meeting.invitation, release="0.0.1")
        assert hears(caller, b"install the same")
    with pytest.raises(InputError, match=r"on elsewhere.* runs gossiplab 0\.0\.1"):
        meeting.run.result(60)
    assert not events(meeting.out, "round")
    assert load(meeting.out).status == "failed"


def test_late_workers_wait_as_spares_and_a_rerun_or_another_version_is_sent_away(tmp_path, expected, gate):
    meeting = Meeting(tmp_path, {"placement.patience": 1.5}, workers=2)
    with contextlib.closing(Sockets()) as sockets:
        doomed = greet(sockets, meeting.invitation, ticket="a")
        first = meeting.join()
        assert hears(doomed, b"load")
        spare = meeting.join()
        rerun, old = greet(sockets, meeting.invitation, ticket="a"), greet(sockets, meeting.invitation, release="0")
        doomed.close()
        assert hears(rerun, b"was run before")
        assert hears(old, b"install the same")
    assert gate[0].wait(120)
    unused = meeting.join()
    time.sleep(0.5)
    gate[1].set()
    result = meeting.finish(first + spare + unused)
    assert_same_bits(result, expected)
    assert result.manifest["placement"]["workers"] == 2
    assert [event["host"] for event in events(meeting.out, "worker_lost")] == ["elsewhere"]


def test_a_long_compile_and_a_slow_round_are_not_taken_for_death(tmp_path, expected, monkeypatch):
    load_groups, advance, turns = Host.load, Host.advance, iter([2.5, 0])

    async def slow_load(self, **arguments):
        self.delay = next(turns)
        time.sleep(self.delay)
        return await load_groups(self, **arguments)

    async def slow_advance(self, start, stop, names):
        time.sleep(self.delay * (start == 1 < stop))
        return await advance(self, start, stop, names)

    monkeypatch.setattr(Host, "load", slow_load)
    monkeypatch.setattr(Host, "advance", slow_advance)
    meeting = Meeting(tmp_path, {"placement.patience": 1.5, "placement.retries": 0})
    assert_same_bits(meeting.finish(meeting.join(2)), expected)


def test_workers_join_once_for_a_sweep_on_the_ports_given(tmp_path, expected, gate):
    ports, before = free_ports(3), listening()
    meeting = Meeting(tmp_path, {"sweep": {"seed": [1, 2, 3]}}, listen=f"localhost:{ports[0]}-{ports[-1]}")
    workers = meeting.join(2)
    assert gate[0].wait(120)
    assert {address.port for address in listening() - before} <= set(ports)
    gate[1].set()
    assert_same_bits(meeting.finish(workers).runs[2], expected)


def test_ctrl_c_inside_a_task_that_nobody_awaits_is_not_logged_as_its_error(caplog):
    async def struck():
        raise KeyboardInterrupt

    with contextlib.closing(Crew()) as crew, pytest.raises(KeyboardInterrupt):
        crew.loop.create_task(struck())
        crew.wait(asyncio.sleep(1))
    gc.collect()
    assert not caplog.records


def test_ipv6(tmp_path, expected):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    meeting = Meeting(tmp_path, listen="[::1]")
    assert_same_bits(meeting.finish(meeting.join(2)), expected)
    assert {event["address"] for event in events(meeting.out, "worker_started")} == {"::1"}


def test_a_worker_is_sent_only_its_own_agents_data(tmp_path, monkeypatch):
    sizes, load_groups = [], Host.load

    async def measured(self, **arguments):
        sizes.append(len(encode(arguments)))
        return await load_groups(self, **arguments)

    monkeypatch.setattr(Host, "load", measured)
    meeting = Meeting(tmp_path, {"problem.data.rows": 2000, "rounds": 2}, workers=3)
    meeting.finish(meeting.join(3))
    own = 3 * 2000 * 2 * 8  # agents, rows, features and bytes; a label for each row may come on top
    assert len(sizes) == 3
    assert all(own <= size < 1.6 * own for size in sizes)


def test_a_stale_join_file_is_replaced_but_not_a_live_one_or_any_other_file(tmp_path, go, monkeypatch):
    keys = KeyPair.new()
    with socket.socket() as unused:  # bound, so that nobody else can be there
        unused.bind(("127.0.0.1", 0))
        stale = Invitation(f"tcp://127.0.0.1:{unused.getsockname()[1]}", keys.public, *keys, 0.2)
        monkeypatch.setattr(worker, "_JOIN_SECONDS", 0)
        with pytest.raises(RunError, match="that the join file is this run's"):
            worker.serve(stale)
    (tmp_path / "join.json").write_text(stale.dumps())
    meeting = Meeting(tmp_path, workers=1)
    with pytest.raises(InputError, match="still going"):
        go(NOISY, workers=1, join_file=meeting.path)
    meeting.finish(meeting.join())
    meeting.path.write_text("my notes")
    with pytest.raises(InputError, match="never overwritten"):
        go(NOISY, workers=1, join_file=meeting.path)
    assert meeting.path.read_text() == "my notes"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"listen": "127.0.0.1"}, "--listen needs"),
        ({"join_file": "j"}, "needs --workers"),
        ({"join_file": "j", "dask": "tcp://127.0.0.1:1"}, "keep one"),
        ({"join_file": "j", "workers": 2, "listen": "::1"}, "square brackets"),
        ({"join_file": "j", "workers": 2, "listen": "127.0.0.1:9-3"}, "no range of ports"),
        ({"join_file": "nowhere/j", "workers": 2}, "cannot write the join file"),
        ({"join_file": "out/j", "workers": 2}, "holds a secret"),
    ],
)
def test_a_bad_venue_is_refused_before_a_folder_is_made(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        run(NOISY, "out", report=False, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", [{"secret_key": "short"}, {"public_key": " " * 40}, {"address": "tcp://"}, {"x": 1}])
def test_a_damaged_join_file_is_refused(change):
    keys = KeyPair.new()
    fields = Invitation("tcp://127.0.0.1:1", keys.public, *keys, 1.0)._asdict()
    with pytest.raises(InputError, match="not a join file"):
        Invitation.loads(json.dumps(fields | change), "the file")


def test_a_run_resumes_on_workers_that_join(tmp_path, go):
    path, half = tmp_path / "join.json", go(NOISY, {"rounds": 200})
    resumed = aside(resume, half.folder, 400, workers=2, group_size=2, join_file=path, report=False)
    until(lambda: path.exists() or resumed.done(), "the join file")
    for _ in range(2):
        aside(worker.serve, Invitation.loads(path.read_text(), ""))
    assert resumed.result(120).state["final"].tobytes() == go(NOISY).state["final"].tobytes()
