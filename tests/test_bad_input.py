import numpy as np
import pytest
from support import gossiplab

from gossiplab.orchestration import InputError, run

GOOD = """\
agents = 4
rounds = 10

[network]
graph = "ring"

[problem]
kind = "logistic"
l2 = 0.1

[algorithm]
kind = "dsgd"
step = 0.1
"""
RING, LOGISTIC = 'graph = "ring"', 'kind = "logistic"\nl2 = 0.1'
HALVES = "[[0.5, 0.5, 0, 0], [0, 0.5, 0.5, 0], [0, 0, 0.5, 0.5], [{}]]"


def matrix(last_row):
    return f'weights = {{ kind = "matrix", values = {HALVES.format(last_row)} }}'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rounds", "round", r"line 2: round: unknown key; did you mean `rounds`"),
        ("rounds = 10", "rounds = 10\nstep = 1", r"line 3: step: unknown key; did you mean `algorithm.step`"),
        ("step", "stepp", r"line 13: algorithm.stepp: unknown key; did you mean `step`"),
        ('"ring"', '"rign"', r"line 5: network.graph: unknown kind 'rign'; did you mean `ring`"),
        ('"ring"', '{ kind = "clusters", cuont = 2 }', r"line 5: network.graph.cuont: .*`count`"),
        ('"ring"', "3", r"line 5: network.graph: should be a table"),
        ("rounds = 10", 'rounds = "10"', r"line 2: rounds: should be a whole number, not '10'"),
        ("rounds = 10", "rounds = 2.5", r"line 2: rounds: should be a whole number"),
        ("rounds = 10", "rounds = true", r"line 2: rounds: should be a whole number"),
        ("rounds = 10", "", r"rounds: is missing"),
        ("agents = 4", "", r"agents: is missing"),
        ("step = 0.1", "step = -0.1", r"line 13: algorithm.step: should be greater than 0, not -0.1"),
        ("step = 0.1", "step = nan", r"line 13: algorithm.step: should be a finite number"),
        ("step = 0.1", "step = 0,1", r"not valid TOML.*line 13"),
        ("step = 0.1", "step = 0.1\nstart = [1, 2, 3]", r"line 14: algorithm.start: has the shape \(3,\)"),
        ("step = 0.1", "step = 0.1\nrichardson_romberg = { levels = 4 }", r"levels: should be 1, 2 or 3"),
        ("step = 0.1", "step = 0.1\n[placement]\nworkers = 'many'", r"placement.workers: .*whole number or 'auto'"),
        (
            "step = 0.1",
            "step = 0.1\n[sweep]\n'algorithm.step' = [0.1, -1]",
            r"line 15, in the cell algorithm.step = -1",
        ),
        ("step = 0.1", "step = 0.1\n[sweep]\nagents = 3", r"sweep.agents: should be a list"),
        (LOGISTIC, 'kind = "quadratic"\npath = "absent.npz"', r"line 9: problem.path: there is no file .*absent.npz"),
        (LOGISTIC, 'kind = "quadratic"\npath = "shapes.npz"', r"shapes.npz: `hessians` has the shape \(4, 3, 3\)"),
        (LOGISTIC, 'kind = "quadratic"\npath = "nan.npz"', r"nan.npz: `optima` holds NaN or infinity at \[2, 1\]"),
        (LOGISTIC, 'kind = "quadratic"\npath = "objects.npz"', r"objects.npz is not an .npz of plain arrays"),
        (LOGISTIC, 'kind = "quadratic"\npath = "bad.toml"', r"bad.toml is not an .npz"),
        (RING, 'graph = { kind = "edges", edges = [[0, 1], [2, 3]] }', r"line 5: .*disconnected.*agents 0 and 2"),
        (RING, 'graph = { kind = "edges", edges = [[0, 1], [1, 2]] }', r"line 1: agents: the graph has 3 agents"),
        (RING, 'schedule = { kind = "sequence", edges = [[[0, 1]], [[2, 3]]] }', r"union .* is disconnected"),
        (RING, RING + '\nschedule = { kind = "dropout", probability = 1 }', r"union .* is disconnected"),
        (RING, RING + '\nschedule = { kind = "sequence", edges = [[[0, 1], [0, 2], [0, 3]]] }', r"edge 0–2"),
        (RING, matrix("0.4, 0, 0, 0.5"), r"line 5: network.weights: W is not stochastic: row 3 sums to 0.9"),
        (RING, matrix("1.5, 0, 0, -0.5"), r"W\[3, 3\] is negative"),
        (RING, matrix("0.25, 0.25, 0.25, 0.25"), r"W does not suit `dsgd`"),
        (RING, RING + '\nweights = { kind = "laplacian", t = 0.6 }', r"use t ≤ 1/2"),
        (RING, "", r"network.graph: is missing"),
        ("agents = 4", "agents = 50_000_000", r"would need about .* GB of memory"),
        ("agents = 4", "agents = 4000\nreplicates = 10_000_000", r"this run would need about .* GB of memory"),
        ("agents = 4", "agents = 1e12", r"line 1: agents: should be less than or equal to"),
    ],
)
def test_bad_input_names_the_file_the_place_and_the_mend_before_any_work(tmp_path, old, new, message):
    optima = np.zeros((4, 2))
    np.savez(tmp_path / "shapes.npz", hessians=np.zeros((4, 3, 3)), optima=optima)
    np.savez(tmp_path / "objects.npz", hessians=np.array([{}]), optima=optima)
    optima[2, 1] = np.nan
    np.savez(tmp_path / "nan.npz", hessians=np.zeros((4, 2, 2)), optima=optima)
    (tmp_path / "bad.toml").write_text(GOOD.replace(old, new))
    with pytest.raises(InputError, match=message) as refusal:
        run(tmp_path / "bad.toml", tmp_path / "out")
    assert str(refusal.value).startswith(str(tmp_path / "bad.toml")) and "\n" not in str(refusal.value)
    assert not (tmp_path / "out").exists()


def test_dsa_is_refused_on_a_w_with_the_eigenvalue_minus_one_which_dsgd_survives(go, tmp_path):
    (tmp_path / "s.toml").write_text(GOOD)
    periodic = {"network.weights": {"kind": "laplacian", "t": 0.5}}
    assert go(tmp_path / "s.toml", periodic).status == "finished"
    with pytest.raises(InputError, match="eigenvalue −1"):
        go(tmp_path / "s.toml", periodic | {"algorithm.kind": "dsa"})


def test_a_folder_that_holds_anything_is_never_overwritten(tmp_path):
    (tmp_path / "s.toml").write_text(GOOD)
    with pytest.raises(InputError, match="not empty"):
        run(tmp_path / "s.toml", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["s.toml"]


def test_the_command_exits_2_with_one_line(tmp_path):
    done = gossiplab("run", "quickstart", "--set", "algorithm.step=-1", cwd=tmp_path)
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert done.stderr == "gossiplab: quickstart, as overridden: algorithm.step: should be greater than 0, not -1\n"
