import shutil

import networkx
import numpy as np
import pytest
from support import REFERENCE, assert_same_bits, gossiplab

from gossiplab.analysis import load
from gossiplab.orchestration import InputError, resume
from gossiplab.orchestration.cli import _overrides
from gossiplab.orchestration.study import Study

BASE = (REFERENCE / "quadratic.toml").read_text()


@pytest.fixture
def write(tmp_path):
    shutil.copy(REFERENCE / "quadratic.npz", tmp_path)

    def write(text):
        (tmp_path / "study.toml").write_text(text)
        return tmp_path / "study.toml"

    return write


def chosen(study):
    return [
        (cell.scenario.algorithm.kind, cell.scenario.algorithm.step.at(0), cell.scenario.rounds) for cell in study.cells
    ]


@pytest.mark.parametrize("quote", ['"', ""], ids=["quoted keys", "bare keys"])
def test_cases_are_crossed_with_axes_and_each_cell_is_the_run_of_its_settings(go, write, quote):
    path = write(
        BASE.replace("dsgd", "dsa")
        + f"[sweep]\nrounds = [10, 2e1]\n[[sweep.cases]]\nname = 'small'\n{quote}algorithm.step{quote} = 0.01\n"
        + "[[sweep.cases]]\nname = 'other'\nalgorithm = { kind = 'extra', step = 0.02 }\n"
    )
    assert chosen(Study(path)) == [("dsa", 0.01, 10), ("dsa", 0.01, 20), ("extra", 0.02, 10), ("extra", 0.02, 20)]
    sweep = go(path)
    assert sweep.metrics.select("case", "rounds").unique().height == 4
    assert_same_bits(sweep.runs[3], go(path, {"sweep": {}, "rounds": 20, "algorithm": {"kind": "extra", "step": 0.02}}))
    assert_same_bits(sweep.runs[0], go(sweep.folder / "scenario.toml").runs[0])


def test_an_override_wins_over_the_sweep_and_a_table_replaces(write):
    path = write(
        BASE + "[sweep]\nrounds = [1, 2]\nalgorithm = [{ kind = 'dsa', step = 1 }, { kind = 'extra', step = 2 }]"
    )
    assert chosen(Study(path, {"rounds": 7, "algorithm.step": 0.5})) == [("dsa", 0.5, 7), ("extra", 0.5, 7)]
    graph = Study(path, {"network.graph": "clusters", "network.graph.count": 2}).cells[0].scenario.network.graph
    assert graph.table() == {"kind": "clusters", "count": 2}


def test_an_overriding_table_fixes_the_swept_keys_that_it_gives(write):
    path = write(BASE + "[sweep]\n'algorithm.step' = [1, 2]")
    assert chosen(Study(path, {"algorithm": {"kind": "dsa", "step": 0.3}})) == [("dsa", 0.3, 30)]
    assert chosen(Study(path, {"algorithm": {"kind": "dsa"}})) == [("dsa", 1, 30), ("dsa", 2, 30)]


def test_a_bare_kind_fixes_a_swept_kind_and_the_last_override_wins(write):
    path = write(BASE + "[sweep]\n'algorithm.kind' = ['dsgd', 'extra']")
    assert chosen(Study(path, {"algorithm": "dsa", "algorithm.step": 0.5})) == [("dsa", 0.5, 30)]
    twice = _overrides(["algorithm.step=0.5", "algorithm={step=0.2}", "algorithm.step=0.01"])
    assert chosen(Study(write(BASE), twice)) == [("dsgd", 0.01, 30)]


def test_labels_and_order_can_be_set_and_a_label_shows_the_value_that_ran(write):
    path = write(BASE + "[sweep]\nseed = [1, 2]\nalgorithm = [{ kind = 'dsa', step = 1 }]")
    given = {"sweep.labels.seed": ["a", "b"], "sweep.order": ["algorithm", "seed"], "algorithm.step": 2}
    assert [cell.folder for cell in Study(path, given).cells] == ["0-dsa-step-2-a", "1-dsa-step-2-b"]


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("[sweep]\nseed = [1, 2]", {"sweep.cases": [{"seed": 3}]}, "both an axis and"),
        ("", {"sweep.cases": [{"problem.populations": None}]}, "None cannot be saved"),
        ("", {"sweep.problem.data.targets": [[1.0], [2.0]]}, "sweep all of `problem.data`"),
        ("[[sweep.cases]]\n[placement]\n[sweep.cases.algorithm]\nstep = 0.3", {}, "study.toml: a table stands apart"),
    ],
)
def test_a_sweep_that_would_not_survive_saving_is_refused(write, text, overrides, message):
    with pytest.raises(InputError, match=message):
        Study(write(BASE + text), overrides)


def test_cells_keep_their_names_on_a_resume_when_a_graph_is_given_in_code(go, write):
    graph = networkx.path_graph(5)
    sweep = {"network": [{"every": 1}, {"every": 2}], "cases": [{"algorithm.start": np.ones(3)}]}
    first = go(write(BASE), {"sweep": sweep, "network.graph": graph})
    second = resume(first.folder, 60, report=False)
    assert second.manifest["cells"] == first.manifest["cells"]
    assert [cell.manifest["round"] for cell in second.runs] == [60, 60]


def test_a_number_that_one_case_sets_stays_a_number_in_the_others(go, write):
    sweep = go(write(BASE), {"sweep.cases": [{"network.faults.loss": 0.1}, {}]})
    assert sweep.stationary["network.faults.loss"].unique(maintain_order=True).to_list() == [0.1, 0.0]


KEPT, REPLACED = ("dsa", 0.01, 30), ("dsgd", 0.01, 30)
CASES = {
    "[sweep]\ncases = [{ algorithm.step = 0.01 }, { algorithm = { step = 0.01 } }]": [KEPT, REPLACED],
    "[[sweep.cases]]\nalgorithm.step = 0.01\n[[sweep.cases]]\nalgorithm = { step = 0.01 }": [KEPT, REPLACED],
    "[[sweep.cases]]\nalgorithm . step = 0.01\nseed = 1\nalgorithm.start = 1": [KEPT],
    "[[sweep.cases]]\n[sweep.cases.algorithm]\nstep = 0.01": [REPLACED],
    "[[sweep.cases]]\n[sweep.cases.algorithm.step]\nkind = 'constant'\nvalue = 0.01": [KEPT],
    "[[sweep.cases]]\n[sweep.cases.algorithm]\nstep.kind = 'constant'\nstep.value = 0.01": [REPLACED],
    "[[sweep.cases]]\nalgorithm = { step = { kind = 'constant', value = 0.01 } }\nname = '\"é\"'": [REPLACED],
}


@pytest.mark.parametrize("cases", CASES)
def test_in_a_case_a_dotted_key_changes_one_setting_and_a_table_replaces_also_once_saved(go, write, cases):
    path = write(BASE.replace("dsgd", "dsa") + cases)
    assert chosen(Study(path)) == chosen(Study(go(path).folder / "scenario.toml")) == CASES[cases]


def test_the_command_reads_values_as_people_type_them(write, tmp_path):
    settings = "sweep.cases=[{ algorithm.step = 0.01 }]", "algorithm.richardson_romberg=True", "algorithm.start=.5"
    options = [word for setting in settings for word in ("--set", setting)]
    gossiplab("run", write(BASE.replace("dsgd", "dsa")), "--out", tmp_path / "out", "--no-report", *options)
    gossiplab("resume", tmp_path / "out", "--rounds", "1e2", "--no-report")
    (cell,) = load(tmp_path / "out").runs
    algorithm = cell.scenario["algorithm"]
    assert (algorithm["kind"], algorithm["start"], len(cell.series), cell.manifest["round"]) == ("dsa", 0.5, 3, 100)


def test_a_key_cannot_be_set_inside_a_number_which_it_would_erase(write):
    with pytest.raises(InputError, match="set all of `offline`"):
        Study(write(BASE), {"network.faults.offline": 0.1, "network.faults.offline.duration": 3})


def test_a_file_saved_on_windows_reads_the_same(write):
    path = write(BASE)
    clean = Study(path).cells[0].scenario.table()
    path.write_text(BASE, encoding="utf-8-sig", newline="\r\n")
    assert Study(path).cells[0].scenario.table() == clean


def test_a_diverging_cell_is_named_with_a_step_that_works_and_does_not_stop_the_others(go, write, tmp_path):
    path = write(BASE.replace("rounds = 30", "rounds = 5000") + "[sweep]\n'algorithm.step' = [5.0, 0.05]")
    done = gossiplab("run", path, "--out", tmp_path / "out", "--no-report")
    assert done.returncode == 3 and "diverged" in done.stdout and "Traceback" not in done.stderr
    diverged, finished = load(tmp_path / "out").runs
    assert (diverged.status, finished.status) == ("diverged", "finished")
    assert 0 < diverged.manifest["round"] < 50 and diverged.metrics["round"].max() <= diverged.manifest["round"]
    assert diverged.events[-1]["event"] == "run_diverged"
    assert go(path, {"algorithm.step": diverged.manifest["safer_step"]}).status == "finished"


def test_divergence_is_found_at_the_same_round_on_any_placement(go):
    with pytest.warns(RuntimeWarning, match="diverged"):
        one, other = (
            go(REFERENCE / "quadratic.toml", {"algorithm.step": 1e200}, group_size=size) for size in ("auto", 1)
        )
    assert one.manifest["round"] == other.manifest["round"] == 1
