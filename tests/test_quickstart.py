import os
import pty
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import COMMAND, REFERENCE, gossiplab

from gossiplab.analysis import load
from gossiplab.orchestration.bundled import bundled
from gossiplab.orchestration.study import Study

ROOT = Path(__file__).parent.parent


def run_quickstart(command, folder):
    (folder / "network.py").write_text("raise SystemExit('the user\\'s own file was imported')")
    done = subprocess.run([*command, "run", "quickstart"], cwd=folder, capture_output=True, text=True, timeout=500)
    assert (done.returncode, done.stderr) == (0, "")
    (out,) = (folder / "runs").iterdir()
    assert f"runs/{out.name}" in done.stdout and "extrapolated" in done.stdout and (out / "report.html").exists()
    return load(out)


def test_the_quickstart_has_a_socket_for_each_agent_on_two_workers_and_extrapolation_wins(tmp_path):
    result = run_quickstart(COMMAND, tmp_path)
    rounds = result.manifest["round"]
    assert result.manifest["socket_messages"] == 2 * 16 * rounds and result.manifest["placement"]["groups"] == 12
    assert len({event["pid"] for event in result.events if event["event"] == "worker_started"}) == 2
    assert all({"event", "level", "timestamp", "source"} <= event.keys() for event in result.events)
    assert len({event["source"] for event in result.events}) == 3
    errors = {name: result.metrics.filter(series=name, round=rounds)["error"].mean() for name in result.series}
    assert errors["extrapolated"] < errors["step/2"] / 2


def test_a_terminal_gets_a_progress_bar_with_the_time_left(tmp_path):
    reader, writer = pty.openpty()
    command = [*COMMAND, "run", REFERENCE / "quadratic.toml", "--no-report", "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=writer, env=os.environ | {"TERM": "xterm"}):
        os.close(writer)
        shown = b""
        while b"left" not in shown:
            shown += os.read(reader, 4096)
    os.close(reader)
    assert b"of 30" in shown


def test_bundled_scenarios_are_listed_valid_and_printed():
    assert [line.split()[0] for line in gossiplab("scenarios").stdout.splitlines()] == list(bundled())
    assert tomllib.loads(gossiplab("scenarios", "quickstart").stdout)["agents"] == 12
    assert all(Study(name).cells for name in bundled())


@pytest.mark.slow
@pytest.mark.parametrize("name", bundled())
def test_each_bundled_scenario_finishes_with_a_report(go, name):
    result = go(name, report=True)
    assert result.status == "finished" and (result.folder / "report.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_runs_beside_a_user_s_network_py(tmp_path, source):
    clone, environment, empty = tmp_path / "clone", tmp_path / "environment", tmp_path / "empty"
    subprocess.run(["git", "clone", "-q", ROOT, clone], check=True)
    target = f"git+{clone.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, clone], check=True)
        (target,) = tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    subprocess.run([environment / "bin/pip", "install", "-q", "--no-compile", target], check=True)
    empty.mkdir()
    assert run_quickstart([environment / "bin/gossiplab"], empty).status == "finished"
