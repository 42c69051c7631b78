"""Code and arrays reach workers and the run's folder as text and plain numbers."""

import dataclasses
import enum
import functools
import linecache
import shutil
import subprocess
import sys
import threading
from typing import NamedTuple

import networkx as nx
import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from support import assert_same_bits, gossiplab

from gossiplab.agents.own.capture import capture
from gossiplab.agents.own.definitions import UncapturedError
from gossiplab.agents.own.sources import Sources
from gossiplab.network.wire import decode, encode
from gossiplab.orchestration import InputError, Scenario, check, resume
from gossiplab.orchestration.inputs import UnsavedWarning

SCENARIO = """
agents = 4
rounds = 10
network.graph = "ring"
algorithm.step = 0.5
problem = { kind = "python", object = "network.py:Pull", options = { scale = 2.0 } }
"""
FILES = {
    "study.toml": SCENARIO,
    "network.py": """
from dataclasses import dataclass
import agents
from parts.inner import offset

@dataclass
class Pull:
    scale: float
    dimension = 1

    def gradient(self, theta, batch):
        import late
        return theta - self.scale * (agents.CENTRE + offset() + late.MORE + __arrays__["most"])
""",
    "agents.py": "CENTRE = 1.0",
    "late.py": "MORE = 4.0",
    "parts/__init__.py": "",
    "parts/inner.py": "from .values import TWO\ndef offset(): return TWO",
    "parts/values.py": "TWO = 2.0",
}


@pytest.fixture
def project(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    np.savez(tmp_path / "project/network.npz", most=np.int16(8))
    return tmp_path / "project"


def sent(sources):
    return Sources(*decode(encode(sources))).load()


def ring(problem, **settings):
    table = {"agents": 4, "rounds": 10, "network": {"graph": "ring"}, "algorithm": {"step": 0.5}}
    return table | {"problem": problem} | settings


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_file_imports_its_siblings_and_hides_no_module(go, project, workers):
    np.testing.assert_allclose(go(project / "study.toml", workers=workers).final["step"], 30 * (1 - 0.5**10))
    assert not {"late", "parts", "parts.inner"} & sys.modules.keys()


def test_sources_need_no_file_once_they_are_read(project):
    sources = Sources.read(project / "network.py", "Pull")
    shutil.rmtree(project)
    assert sent(sources)(2.0).gradient(0, None) == -30


def test_an_edited_sibling_counts_in_the_next_run_and_stops_a_resume(go, project):
    first = go(project / "study.toml")
    (project / "parts/values.py").write_text("TWO = 17.0")
    np.testing.assert_allclose(go(project / "study.toml").final["step"], 2 * first.final["step"])
    with pytest.raises(InputError, match=r"values\.py has changed"):
        resume(first.folder, 20, report=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def f(:\n", r"(?s)line 1.*SyntaxError"),
        ("\nimport nothing_so_called", r'(?s)network.py", line 2.*No module named'),
        ("class Pul: pass", "did you mean `Pul`"),
        ("from gossiplab.orchestration import run\nrun('quickstart')", "starts a run"),
        ("import sys\nsys.exit(3)", "SystemExit"),
        (
            "import numpy as np\nc = np.random.rand()\nclass Pull:\n dimension = 1\n def __init__(s, scale): pass\n"
            " def gradient(s, theta, batch): return theta - c",
            "give the draws a seed",
        ),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(project, text, message):
    (project / "network.py").write_text(text)
    with pytest.raises(InputError, match=message):
        check(project / "study.toml")


class Mode(enum.Enum):
    SLOW = 1
    FAST = 2


class Pair(NamedTuple):
    left: float
    right: float


@dataclasses.dataclass(frozen=True, slots=True)
class Knobs:
    gain: float = 1.0
    shifts: list = dataclasses.field(default_factory=list)


@functools.cache
def factorial(count):
    return 1 if count == 0 else count * factorial(count - 1)


class Parent:
    level = 1.0

    @property
    def double(self):
        return 2 * self.level


class Child(Parent):
    drawn = np.random.default_rng().random(2)

    def __init__(self):
        self.knobs, self.pair, self.mode = Knobs(3.0, [1, float("inf")]), Pair(1.0, 2.0), Mode.FAST
        self.matrix, self.link, self.kind = sparse.eye_array(2, format="csr"), expit, np.float32
        self.bent = functools.partial(np.clip, a_min=0, a_max=np.float32(0.5))
        self.square = lambda x, power=2: x**power

    @staticmethod
    def five():
        return 5

    def __call__(self):
        parts = self.double, self.knobs.gain, *self.knobs.shifts, self.pair.right, self.mode.value, self.five()
        return [*parts, *self.matrix @ self.drawn, self.link(1), self.bent(2), self.square(factorial(3)), self.kind]


def test_an_object_is_captured_with_its_present_state(monkeypatch):
    monkeypatch.setattr(Parent, "level", 7.0)
    child = Child()
    assert sent(capture(child))() == child()


def test_a_closure_and_a_users_module_are_captured_by_value(tmp_path, monkeypatch):
    (tmp_path / "mine_alone.py").write_text("SCALE = 1\nSECRET = 'hush'\ndef times(x):\n    return SCALE * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    import mine_alone

    mine_alone.SCALE, shift = 3, 4

    def function(x):
        return mine_alone.times(x) + shift

    sources = capture(function)
    assert sent(sources)(2) == 10
    assert "hush" not in sources.modules["given"][1]
    (tmp_path / "mine_alone.py").write_text("SCALE = 1\nSECRET = 'hush'\ndef times(x):\n    return SCALE ** x\n")
    with pytest.raises(UncapturedError, match="edited"):
        capture(function)
    del sys.modules["mine_alone"]


def test_a_wrapped_function_is_not_taken_for_the_one_inside():
    def inner(x):
        return x

    @functools.wraps(inner)
    def doubled(x):
        return 2 * inner(x)

    with pytest.raises(UncapturedError, match="wrapped by a call"):
        capture(doubled)


CELL = """
class Pull:
    dimension = 1
    def gradient(self, theta, batch):
        return theta - CENTRES[batch.agents]
"""


def cell(name):
    scope = {"__name__": "__main__", "CENTRES": np.arange(4.0)[:, None]}
    exec(compile(CELL, name, "exec"), scope)
    return scope["Pull"]()


def test_an_object_from_a_notebook_repeats_from_its_folder(go, monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(CELL), None, CELL.splitlines(True), "<cell 1>"))
    first = go(ring(cell("<cell 1>")))
    np.testing.assert_allclose(first.final["step"].mean(), 1.5 * (1 - 0.5**10))
    assert_same_bits(first, go(first.folder / "scenario.toml"))


class Locked:
    dimension = 1

    def __init__(self):
        self.lock = threading.Lock()

    def gradient(self, theta, batch):
        return theta - 1.5


class Unseeded:
    dimension = 1

    def __init__(self):
        self.centre = 1.5 + 1e-9 * np.random.default_rng().random()

    def gradient(self, theta, batch):
        return theta - self.centre


@pytest.mark.filterwarnings("ignore::gossiplab.orchestration.inputs.UnsavedWarning")
@pytest.mark.parametrize(
    ("problem", "cause"), [(cell("<stdin>"), "no source text"), (Locked(), "not plain state"), (Unseeded, "seed")]
)
def test_what_cannot_be_captured_runs_in_process_and_is_refused_elsewhere(go, problem, cause):
    with pytest.warns(UnsavedWarning, match=cause):
        result = go(ring(problem))
    np.testing.assert_allclose(result.final["step"].mean(), 1.5 * (1 - 0.5**10))
    with pytest.raises(InputError, match=f"was given in code and not saved.*{cause}"):
        resume(result.folder, 20, report=False)
    with pytest.raises(InputError, match=f"cannot be sent to workers.*{cause}"):
        go(ring(problem), workers=2)


class Scaled:
    def __init__(self, scales, l2=0.0):
        self.scales, self.l2 = scales, l2

    def gradient(self, theta, batch):
        return self.scales * (theta - batch.features.mean(axis=1)) + self.l2 * theta


def in_code(**settings):
    random = np.random.default_rng(0)
    data = {"features": random.normal(size=(100, 40)), "targets": random.normal(size=100)}
    return {
        "rounds": 6,
        "network": {"graph": nx.relabel_nodes(nx.karate_club_graph(), "member {}".format)},
        "problem": {"object": Scaled, "options": {"scales": random.random(40)}, "data": data},
        "algorithm": {"step": 0.1, "start": random.normal(size=(34, 40))},
        "record": {"points": 2, "tail": 0.0},
    } | settings


@pytest.mark.parametrize("form", [dict, Scenario])
def test_a_scenario_built_in_code_leaves_a_folder_that_moves_repeats_and_resumes(go, tmp_path, form):
    first, whole = go(form(**in_code())), go(form(**in_code(rounds=12)))
    assert {file.suffix for file in (first.folder / "inputs").iterdir()} == {".py", ".npz", ".npy"}
    assert_same_bits(first, go(first.folder / "scenario.toml"))
    resume(first.folder.rename(tmp_path / "moved"), 9, report=False)
    extended = resume((tmp_path / "moved").rename(tmp_path / "again"), 12, report=False)
    np.testing.assert_array_equal(extended.state["final"], whole.state["final"])


@pytest.mark.parametrize("form", [dict, Scenario])
def test_a_sweep_built_in_code_keeps_its_cells_when_resumed_or_repeated(go, form):
    graphs = [nx.cycle_graph(34), nx.star_graph(33)]
    first = go(form(**in_code(sweep={"network.graph": graphs, "problem.options.l2": np.array([0.0, 0.5])})))
    assert first.settings[3] == {"network.graph": "Graph 2", "problem.options.l2": 0.5}
    finals = [run.state["final"] for run in first.runs]
    assert len({final.tobytes() for final in finals}) == 4
    shutil.rmtree(first.runs[-1].folder)
    for other in go(first.folder / "scenario.toml"), resume(first.folder, report=False):
        assert other.manifest["cells"] == first.manifest["cells"]
        np.testing.assert_array_equal([run.state["final"] for run in other.runs], finals)


def test_a_sweep_over_objects(go):
    problems = [{"object": Scaled(scale), "data": "diabetes"} for scale in (0.0, 1.0)]
    first = go(ring(problems[0], sweep={"problem": problems, "labels": {"problem": ["still", "moving"]}}))
    again = go(first.folder / "scenario.toml")
    assert [run.folder.name for run in again.runs] == ["0-still", "1-moving"]
    assert not again.runs[0].final["step"].any()
    assert_same_bits(first.runs[1], again.runs[1])


@pytest.mark.slow
def test_a_script_without_a_guard_runs_once_and_resumes_without_itself(go, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import numpy as np\nfrom gossiplab.orchestration import run\nprint('ran')\n"
        f"CENTRES = np.arange(4.0)[:, None]\n{CELL}\n"
        f"run({ring('it')!r} | dict(problem=Pull()), 'out', workers=2, report=False)"
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr
    script.unlink()
    assert gossiplab("resume", tmp_path / "out", "--rounds", 20, "--workers", 2, "--no-report").returncode == 0
    final = np.load(tmp_path / "out/state.npz")["final"]
    np.testing.assert_allclose(final.mean(), 1.5 * (1 - 0.5**20))
