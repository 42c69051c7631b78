"""A sweep of small cells, shared among processes."""

import signal
import subprocess

import psutil
import pytest
import tomli_w
from support import COMMAND, assert_same_bits
from watching import NOISY, alive, events, until

from gossiplab.analysis import load
from gossiplab.network.machine import cores
from gossiplab.orchestration import resume, run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(cores() < 2, reason="one core needs no assistant")]
SWEEP = NOISY | {"record": {"points": 300}, "sweep": {"seed": list(range(150))}}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return run(SWEEP, tmp_path_factory.mktemp("alone"), workers=1, report=False)


def runners(cells):
    return {event["pid"] for cell in cells for event in events(cell, "worker_started")}


def require_same(result, alone):
    assert result.status == "finished"
    for one, other in zip(result.runs, alone.runs, strict=True):
        assert_same_bits(one, other)
        assert one.scenario | {"placement": None} == other.scenario | {"placement": None}
        assert len(events(one.folder, "run_finished")) <= 1


def test_shared_cells_have_the_bits_of_one_process(go, alone):
    shared = go(SWEEP)
    require_same(shared, alone)
    assert len(runners(run.folder for run in shared.runs)) > len(runners(run.folder for run in alone.runs)) == 1


@pytest.mark.parametrize(
    ("victim", "number", "code"),
    [("orchestrator", signal.SIGTERM, 130), ("orchestrator", signal.SIGKILL, -9), ("assistant", signal.SIGKILL, 0)],
)
def test_a_signal_leaves_no_process_and_loses_no_cell(tmp_path, alone, victim, number, code):
    (tmp_path / "s.toml").write_text(tomli_w.dumps(SWEEP))
    out, command = tmp_path / "out", [*COMMAND, "run", "s.toml", "--out", "out", "--no-report"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        others = until(lambda: runners(out.glob("*-*")) - {process.pid}, "an assistant's cell")
        psutil.Process(process.pid if victim == "orchestrator" else min(others)).send_signal(number)
        assert b"Traceback" not in process.communicate(timeout=120)[1]
    assert process.returncode == code
    until(lambda: not any(map(alive, others)), "the assistants to end", 10)
    assert (load(out).status == "finished") == (code == 0)
    require_same(resume(out, report=False), alone)
