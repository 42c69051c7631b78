"""Real processes on this machine: killed, frozen and interrupted, with nothing left behind."""

import asyncio
import contextlib
import itertools
import signal
import subprocess
import sys
import time

import psutil
import pytest
import tomli_w
from support import COMMAND, assert_same_bits
from watching import NOISY, alive, events, status, until

from gossiplab.analysis import load
from gossiplab.orchestration import resume, run, run_async

slow = pytest.mark.slow
# Each point costs a call on the workers, so the run lasts long enough to be disturbed however fast a round is.
LONG = NOISY | {"rounds": 5000, "record": {"points": 1000, "checkpoint_seconds": 0.1}, "placement": {"patience": 2.0}}
ENDLESS = "rounds=1000000000"


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return run(LONG, tmp_path_factory.mktemp("expected"), report=False)


@pytest.fixture
def start(tmp_path):
    """Start a command in the test's folder, with SIGINT as a terminal would leave it."""
    (tmp_path / "long.toml").write_text(tomli_w.dumps(LONG))
    started = []

    def start(*arguments, command=COMMAND):
        earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
        started.append(
            subprocess.Popen(
                [*command, *map(str, arguments)],
                cwd=tmp_path,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        signal.signal(signal.SIGINT, earlier)
        return started[-1]

    yield start
    for process in started:
        with process:
            if process.poll() is None:
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
                process.kill()


def under_way(start, folder, *options):
    process = start("run", "long.toml", "--out", folder, "--no-report", "--workers", 2, *options)
    until(lambda: events(folder, "checkpoint") or process.poll() is not None, "a checkpoint")
    assert process.poll() is None, process.communicate()
    return process, [psutil.Process(pid) for pid in pids(folder)]


def pids(folder):
    return {event["pid"] for event in events(folder, "worker_started")}


def ending(process, folder):
    said = process.communicate(timeout=200)[1]
    assert "Traceback" not in said
    until(lambda: not any(map(alive, pids(folder))), "the workers to end", 10)
    return process.returncode, said


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=slow)])
def test_a_lost_worker_is_named_and_replaced(start, tmp_path, expected, number):
    process, workers = under_way(start, out := tmp_path / "out")
    workers[0].send_signal(number)
    code, said = ending(process, out)
    assert code == 0, said
    assert f"pid {workers[0].pid}" in said
    assert len(pids(out)) == 3
    assert_same_bits(load(out), expected)
    assert load(out).manifest["socket_messages"] == 2 * 5000


@slow
def test_with_no_retries_a_lost_worker_ends_the_run(start, tmp_path, expected):
    process, workers = under_way(start, out := tmp_path / "out", "--set", "placement.retries=0")
    workers[1].kill()
    code, said = ending(process, out)
    assert (code, status(out)) == (1, "failed")
    assert "was ended by SIGKILL" in said
    assert f"gossiplab resume {out}" in said
    assert load(out).metrics.height
    assert_same_bits(resume(out, workers=1, report=False), expected)


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=slow), pytest.param(signal.SIGKILL, marks=slow)]
)
def test_a_signal_to_the_orchestrator_leaves_no_process_and_a_folder_that_resumes(start, tmp_path, expected, number):
    process, _ = under_way(start, out := tmp_path / "out")
    process.send_signal(number)
    process.send_signal(number)  # as `timeout` does
    code, said = ending(process, out)
    if number != signal.SIGKILL:
        assert (code, status(out)) == (130, "interrupted")
        assert f"gossiplab resume {out}" in said
        assert [event["event"] for event in events(out)[-2:]] == ["checkpoint", "run_interrupted"]
    assert_same_bits(resume(out, workers=1, report=False), expected)


@slow
def test_a_suspended_orchestrator_keeps_its_own_workers(start, tmp_path, expected):
    process, _ = under_way(start, out := tmp_path / "out", "--set", "placement.retries=0")
    process.send_signal(signal.SIGSTOP)
    time.sleep(5)
    process.send_signal(signal.SIGCONT)
    assert ending(process, out)[0] == 0
    assert_same_bits(load(out), expected)


@slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_that_joined_exits_when_the_orchestrator_is_gone(start, tmp_path, number):
    process = start("run", "long.toml", "--out", "out", "--set", ENDLESS, "--workers", 1, "--join-file", "join.json")
    until((tmp_path / "join.json").exists, "the join file")
    worker = start("worker", "join.json")
    until(lambda: events(tmp_path / "out", "checkpoint"), "a checkpoint")
    process.send_signal(number)
    assert "is gone" in worker.communicate(timeout=30)[1]
    assert worker.returncode == 1


@slow
def test_ctrl_c_while_waiting_for_workers_removes_the_join_file(start, tmp_path):
    process = start("run", "long.toml", "--out", "out", "--workers", 2, "--join-file", "join.json")
    assert "Waiting" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert ending(process, tmp_path / "out")[0] == 130
    assert status(tmp_path / "out") == "interrupted"
    assert not (tmp_path / "join.json").exists()


@slow
def test_a_script_needs_no_main_guard(start, tmp_path):
    script = "print('once')\nfrom gossiplab.orchestration import run\n"
    script += "print(run('long.toml', 'out', {'rounds': 50}, workers=2, report=False).status)"
    (tmp_path / "script.py").write_text(script)
    (tmp_path / "network.py").write_text("raise SystemExit('the user has a module of this name')")
    assert start("script.py", command=[sys.executable]).communicate(timeout=200) == ("once\nfinished\n", "")


@slow
@pytest.mark.parametrize("call", ["run", "await run_async"])
def test_ctrl_c_under_asyncio_run_leaves_a_checkpoint(start, tmp_path, call):
    script = "import asyncio\nfrom gossiplab.orchestration import run, run_async\nasync def main():\n"
    script += f"    {call}('long.toml', 'out', {{'rounds': 10**10}}, workers=2, report=False)\nasyncio.run(main())"
    process, out = start("-c", script, command=[sys.executable]), tmp_path / "out"
    until(lambda: events(out, "checkpoint"), "a checkpoint")
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]
    assert [event["event"] for event in events(out)[-2:]] == ["checkpoint", "run_interrupted"]
    assert not any(map(alive, pids(out)))


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=slow)])
async def test_runs_inside_a_running_loop_and_two_at_once(tmp_path, go, workers):
    blocking = go(NOISY)
    both = (run_async(NOISY, tmp_path / name, workers=workers, group_size=1, report=False) for name in "ab")
    for result in await asyncio.gather(*both):
        assert_same_bits(result, blocking)
    assert not psutil.Process().children()


async def test_cancelling_run_async_is_like_ctrl_c(tmp_path):
    task = asyncio.create_task(
        run_async(NOISY, tmp_path, {"rounds": 10**10, "record.random_stop": False}, report=False)
    )
    while len(events(tmp_path, "round")) < 3 and not task.done():
        await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert status(tmp_path) == "interrupted"
    assert events(tmp_path, "checkpoint")


def ring_of_500(start, limit, *options):
    limited = ["sh", "-c", f'ulimit {limit} 256 && exec "$@"', "sh", *COMMAND]
    settings = ["--set", "agents=500", "--set", "rounds=50", "--group-size", 1, "--no-report"]
    return start("run", "long.toml", "--out", "out", *settings, *options, command=limited)


@slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_ring_of_500_has_a_socket_each_even_under_a_low_soft_limit(start, tmp_path, go, workers):
    code, said = ending(ring_of_500(start, "-S -n", "--workers", workers), out := tmp_path / "out")
    assert code == 0, said
    assert_same_bits(load(out), go(LONG, {"agents": 500, "rounds": 50}))
    assert load(out).manifest["socket_messages"] == 2 * 500 * 50


def test_500_sockets_are_refused_before_the_start_under_a_low_hard_limit(start, tmp_path):
    code, said = ending(ring_of_500(start, "-n"), tmp_path / "out")
    assert code == 2
    assert "ulimit -n" in said
    assert not (tmp_path / "out").exists()


@slow
@pytest.mark.parametrize("schedule", ["static", {"kind": "dropout", "probability": 0.5}], ids=["static", "dropout"])
def test_16_agents_exchange_10_mb_messages_in_bounded_memory_when_one_is_slow(start, tmp_path, go, schedule):
    """On a changing graph a sender may wait for nobody."""
    rounds, message = 40, 10**7
    scenario = {
        "agents": 16,
        "rounds": rounds,
        "replicates": 125,
        "network": {"graph": "ring", "schedule": schedule},
        "problem": {"kind": "logistic", "l2": 0.1, "data": {"kind": "gaussian", "dimension": 10_000, "rows": 2}},
        "algorithm": {"kind": "dsgd", "step": 1e-4},
        "record": {"points": 2, "tail": 0, "iterates": False, "scans": 0, "checkpoint_seconds": 1e6},
    }
    assert message == 8 * 125 * 10_000
    (tmp_path / "wide.toml").write_text(tomli_w.dumps(scenario))
    process, out = (
        start("run", "wide.toml", "--out", "out", "--no-report", "--workers", 4, "--group-size", 1),
        tmp_path / "out",
    )
    until(lambda: events(out, "round") or process.poll() is not None, "round 0")
    workers = [psutil.Process(pid) for pid in pids(out)]
    at_start = peaks = [worker.memory_info().rss for worker in workers]
    with contextlib.suppress(psutil.NoSuchProcess):
        for turn in itertools.takewhile(lambda _: len(events(out, "round")) < 2, range(4000)):
            workers[0].suspend() if turn % 20 < 12 and turn < 200 else workers[0].resume()
            peaks = [max(peak, worker.memory_info().rss) for peak, worker in zip(peaks, workers, strict=True)]
            time.sleep(0.05)
        workers[0].resume()
    code, said = ending(process, out)
    assert code == 0, said
    assert not events(out, "worker_lost")
    growth = [(peak - first) / message for peak, first in zip(peaks, at_start, strict=True)]
    print("growth of each worker, in messages:", growth)
    assert max(growth) < 2 * rounds  # it sends 8 × rounds, a quarter of them to other workers
    assert_same_bits(load(out), go(scenario))
