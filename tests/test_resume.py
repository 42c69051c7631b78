"""Checkpoints, resuming and extending, with the faults made in this process."""

import errno
import fcntl
import os
import resource
import shutil
import signal

import numpy as np
import polars
import pytest
from support import assert_same_bits
from watching import NOISY, events, status

from gossiplab.analysis import folder as files
from gossiplab.analysis import load
from gossiplab.orchestration import InputError, RunError, resume, run
from gossiplab.orchestration.events import EventFile
from gossiplab.orchestration.host import Host

SWEEP = {"sweep": {"seed": [1, 2, 3]}}


def again(folder, rounds=None, **options):
    return resume(folder, rounds, report=False, **options)


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """Run, with a signal in the window that passes `round` for the `time`-th time."""

    def interrupted(overrides=None, round=250, time=1, job=None, number=signal.SIGINT):
        advance, passes = Host.advance, []

        async def signalled(self, start, stop, names):
            if start <= round < stop:
                passes.append(start)
                if len(passes) == time:
                    os.kill(os.getpid(), number)
            return await advance(self, start, stop, names)

        with monkeypatch.context() as patch:
            patch.setattr(Host, "advance", signalled)
            with pytest.raises(KeyboardInterrupt) as caught:
                job() if job else run(NOISY, tmp_path / "out", overrides, report=False)
        assert "gossiplab resume" in caught.value.__notes__[0]
        return tmp_path / "out"

    return interrupted


@pytest.fixture(autouse=True)
def default_interrupt():
    """A shell ignores SIGINT in what it starts in the background."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize(("round", "number"), [(0, signal.SIGINT), (150, signal.SIGTERM), (250, signal.SIGINT)])
def test_a_signal_leaves_a_checkpoint_that_resumes_on_another_placement(go, interrupted, round, number):
    folder = interrupted(round=round, number=number)
    stopped = load(folder)
    assert stopped.status == "interrupted"
    assert round < stopped.manifest["round"] == events(folder, "checkpoint")[-1]["round"] < 400
    assert_same_bits(again(folder, group_size=2), go(NOISY))
    rounds = [event["round"] for event in events(folder, "round")]
    assert rounds == sorted(set(rounds))


@pytest.mark.parametrize("step", [0.05, {"kind": "inverse_sqrt", "scale": 0.2, "offset": 3}])
def test_extending_a_run_gives_the_longer_run(go, step):
    overrides = {"algorithm.step": step, "replicates": 16}
    whole, half = go(NOISY, overrides), go(NOISY, overrides | {"rounds": 200})
    old = half.metrics
    extended = again(half.folder, 400)
    assert 0 < (whole.state["tau"] <= 200).sum() < 16
    for name in "final", "tail_mean", "tail_variance", "batch_means", "tau", "at_tau":
        assert extended.state[name].tobytes() == whole.state[name].tobytes(), name
    assert extended.metrics.filter(polars.col("round") <= 200).equals(old)
    assert extended.metrics.filter(polars.col("round") > 200).equals(whole.metrics.filter(polars.col("round") > 200))
    assert extended.manifest["rounds"] == extended.scenario["rounds"] == 400


def test_the_tail_of_a_short_extension_starts_at_the_old_end(go):
    extended = again(go(NOISY).folder, 430)
    assert extended.manifest["tail_start"] == 400
    every = go(NOISY, {"rounds": 430, "record.points": 431, "record.iterates": True})
    np.testing.assert_allclose(extended.state["tail_mean"], every.state["iterates"][401:].mean(axis=0), atol=1e-14)
    assert again(extended.folder, 1000).manifest["tail_start"] == 500


def test_an_interrupted_run_extends_and_an_interrupted_extension_resumes(go, interrupted):
    folder = interrupted()
    interrupted(round=700, job=lambda: again(folder, 800))
    assert status(folder) == "interrupted"
    result, whole = again(folder), go(NOISY, {"rounds": 800})
    for name in "final", "tail_mean", "at_tau":
        assert result.state[name].tobytes() == whole.state[name].tobytes()
    assert result.metrics["error"].null_count() == 0
    assert not result.metrics.select("series", "replicate", "round").is_duplicated().any()


def test_ctrl_c_that_a_library_turns_into_another_error_is_still_ctrl_c(tmp_path, monkeypatch):
    async def struck(self, **arguments):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ValueError("a library's own words") from None

    monkeypatch.setattr(Host, "load", struck)
    with pytest.raises(KeyboardInterrupt):
        run(NOISY, tmp_path, report=False)
    assert status(tmp_path) == "interrupted"


def test_a_finished_run_is_left_alone_and_cannot_be_shortened(go):
    folder = go(NOISY).folder
    before = {path: path.read_bytes() for path in folder.glob("*.*")}
    again(folder)
    again(folder, 400)
    for rounds in 399, 0, 500.5:
        with pytest.raises(InputError, match="rounds"):
            again(folder, rounds)
    assert before == {path: path.read_bytes() for path in folder.glob("*.*")}


def test_a_sweep_finishes_its_missing_cells_and_extends(go, interrupted):
    folder = interrupted(SWEEP, time=2)
    assert [cell.status for cell in load(folder).runs] == ["finished", "interrupted"]
    first = events(load(folder).runs[0].folder)
    with pytest.raises(InputError, match="only extend"):
        again(folder, 300)
    result = again(folder, group_size=4)
    assert result.status == "finished"
    assert events(result.runs[0].folder) == first
    for one, other in zip(result.runs, go(NOISY, SWEEP).runs, strict=True):
        assert_same_bits(one, other)
    interrupted(round=700, time=2, job=lambda: again(folder, 800))
    for one, other in zip(again(folder).runs, go(NOISY, SWEEP | {"rounds": 800}).runs, strict=True):
        assert one.state["final"].tobytes() == other.state["final"].tobytes()


TARGETS = np.random.default_rng(0).normal(size=(2000, 2))


class Pull:
    dimension = 2

    def gradient(self, theta, batch):
        return theta - TARGETS[batch.agents]


@pytest.mark.parametrize(
    "problem", [{"kind": "least_squares", "data": {"features": TARGETS, "targets": np.ones(2000)}}, Pull()]
)
def test_a_cell_that_starts_on_a_resume_has_the_same_settings_and_its_own_inputs(go, problem, tmp_path):
    sweep = go(NOISY, SWEEP | {"problem": problem})
    first = sweep.runs[2].scenario, sweep.runs[2].final["step"].tobytes()
    shutil.rmtree(sweep.runs[2].folder)
    cell = again(sweep.folder).runs[2]
    assert (cell.scenario, cell.final["step"].tobytes()) == first
    cell.folder.rename(tmp_path / "moved")
    shutil.rmtree(sweep.folder)
    assert again(tmp_path / "moved", 800).status == "finished"


def test_a_sweep_over_placements_resumes_with_one_placement(interrupted):
    result = again(interrupted({"sweep": {"placement.group_size": [9, 5, 3]}}, time=2), group_size=4)
    assert [cell.manifest["placement"]["group_size"] for cell in result.runs] == [9, 4, 4]


def test_a_sweep_over_rounds_is_not_extended_as_a_whole(go):
    with pytest.raises(InputError, match="one by one"):
        again(go(NOISY, {"sweep": {"rounds": [10, 20]}}).folder, 30)


@pytest.mark.parametrize("extending", [False, True])
def test_a_sweep_that_is_killed_before_any_of_its_writes_resumes(tmp_path, monkeypatch, extending):
    """A copy of the folder, taken just before a file is replaced, is what SIGKILL would leave there."""
    settings, folder = {"sweep": {"seed": [1, 2]}, "rounds": 40, "record.points": 4}, tmp_path / "out"
    copies, replace = [], os.replace

    def copying(source, target):
        if (folder / files.MANIFEST).exists() and str(target).startswith(str(folder)):
            copies.append(shutil.copytree(folder, tmp_path / f"copy{len(copies)}"))
        replace(source, target)

    if extending:
        run(NOISY, folder, settings, report=False)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copying)
        expected = again(folder, 60) if extending else run(NOISY, folder, settings, report=False)
    assert len(copies) > 20
    for copy in copies:
        for one, other in zip(again(copy, 60 if extending else None).runs, expected.runs, strict=True):
            assert_same_bits(one, other)
            assert one.manifest["tail_start"] == other.manifest["tail_start"]


def test_half_a_line_of_events_is_dropped(interrupted):
    folder = interrupted()
    with (folder / files.EVENTS).open("a") as file:
        file.write('{"event": "rou')
    assert load(folder).events[-1]["event"] == "run_interrupted"
    assert again(folder).events[-1]["event"] == "run_finished"


def test_an_event_that_does_not_fit_on_the_disk_leaves_the_log_readable(tmp_path):
    log, limits = EventFile(tmp_path / files.EVENTS), resource.getrlimit(resource.RLIMIT_FSIZE)
    log.write({"event": "first"})
    resource.setrlimit(resource.RLIMIT_FSIZE, (30, limits[1]))
    try:
        with pytest.raises(OSError):
            log.write({"event": "cut short"})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    log.write({"event": "last"})
    log.close()
    assert events(tmp_path) == [{"event": "first"}, {"event": "last"}]


def test_a_full_disk_is_named_and_the_run_resumes(tmp_path, go, monkeypatch):
    folder, write, written = tmp_path / "out", files.write_arrays, []

    def filling(path, *arguments, **options):
        written.append(path)
        if len(written) > 20:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(files, "write_arrays", filling)
        with pytest.raises(RunError, match=r"No space left on device.*gossiplab resume"):
            run(NOISY, folder, {"record.checkpoint_seconds": 1e-9}, report=False)
    assert status(folder) == "failed"
    assert_same_bits(again(folder), go(NOISY))


def test_changed_inputs_are_refused(tmp_path, go):
    path, features = tmp_path / "data.npz", np.random.default_rng(0).normal(size=(45, 2))
    np.savez(path, features=features)
    original = path.read_bytes()
    folder = go(NOISY, {"problem.data": {"kind": "file", "path": str(path)}}).folder
    np.savez(path, features=2 * features)
    with pytest.raises(InputError, match=r"data\.npz has changed"):
        again(folder, 500)
    path.unlink()
    with pytest.raises(InputError, match=r"data\.npz"):
        again(folder, 500)
    path.write_bytes(original)
    scenario = (folder / files.SCENARIO).read_text()
    (folder / files.SCENARIO).write_text(scenario.replace("seed = 3", "seed = 4"))
    with pytest.raises(InputError, match="has been edited"):
        again(folder, 500)
    (folder / files.SCENARIO).write_text(scenario)
    assert again(folder.rename(tmp_path / "moved"), 500).status == "finished"


def test_a_folder_that_another_process_writes_is_refused(interrupted):
    folder = interrupted()
    with (folder / ".lock").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(InputError, match="another process is writing"):
            again(folder)


def test_a_damaged_checkpoint_is_named_and_without_it_the_run_starts_anew_and_says_so(go, interrupted, capsys):
    path = (folder := interrupted()) / files.CHECKPOINT
    data = bytearray(path.read_bytes())
    data[data.index(b"state/theta") + 300] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match="is damaged"):
        again(folder)
    path.unlink()
    assert_same_bits(again(folder), go(NOISY))
    assert "starts from round 0" in capsys.readouterr().err


def test_a_report_that_fails_does_not_hide_the_run(go, monkeypatch, capsys):
    monkeypatch.setattr("gossiplab.analysis.report.write_report", lambda folders: 1 / 0)
    result = go(NOISY, report=True)
    assert result.status == status(result.folder) == "finished"
    assert f"gossiplab report {result.folder}" in capsys.readouterr().err
