"""Whole runs on the user's files."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression
from support import assert_same_bits

from gossiplab.network.errors import InputError
from gossiplab.orchestration import check
from gossiplab.orchestration.plan import Plan
from gossiplab.orchestration.study import Study


def scenario(data, graph="ring", **top):
    problem = {"kind": "logistic", "l2": 0.1, "data": data, "stream": "full"}
    algorithm = {"kind": "dsgd", "step": 0.1}
    return {"rounds": 20, "network": {"graph": graph}, "problem": problem, "algorithm": algorithm, **top}


def plan(source):
    return Plan(Study(source).cells[0].scenario)


def file(path, content=None, **settings):
    if content:
        path.write_text(content)
    return {"kind": "file", "path": str(path), **settings}


def test_the_optimum_of_libsvm_data_is_scikit_learns_and_the_agents_reach_it(go, tmp_path):
    random = np.random.default_rng(0)
    features = random.uniform(-1, 1, (120, 2)).round(4)
    targets = np.sign(features @ [1, -2] + random.normal(size=120))
    dump_svmlight_file(features, targets, str(tmp_path / "heart"), zero_based=False)
    expected = LogisticRegression(C=1 / 12, fit_intercept=False, tol=1e-12, solver="newton-cholesky")
    expected = expected.fit(features, targets).coef_[0]
    source = scenario(file(tmp_path / "heart"), agents=10, rounds=2000)
    np.testing.assert_allclose(plan(source).objective.optimum, expected, atol=1e-9)
    final = go(source, {"algorithm.kind": "gradient_tracking"}).state["final"]
    assert np.abs(final - expected).max() < 1e-8


SITES = "site,x,y\nn10,10,a\nn9,9,b\nn2,2,a\n"


def test_named_rows_go_to_the_node_of_that_name(tmp_path):
    data = file(tmp_path / "rows.csv", SITES, target="y", agent="site")
    built = plan(scenario(data, file(tmp_path / "net.edges", "n9 n10\nn10 n2\n")))
    assert built.setup()["names"].tolist() == ["n2", "n9", "n10"]
    assert built.objective.dataset.features[:, 0].tolist() == [2, 9, 10]
    assert plan(scenario(data)).setup()["names"].tolist() == ["n2", "n9", "n10"]


def test_data_and_graph_that_disagree_about_the_agents_are_refused(tmp_path):
    data = file(tmp_path / "rows.csv", SITES, target="y", agent="site")
    with pytest.raises(InputError, match="rows for n2, which the graph lacks, and none for its nodes n3"):
        check(scenario(data, file(tmp_path / "net.edges", "n9 n10\nn10 n3\n")))
    with pytest.raises(InputError, match="order n2, n9, n10"):
        check(scenario(data, {"kind": "edges", "edges": [[0, 1], [1, 2]], "names": ["n9", "n2", "n10"]}))
    with pytest.raises(InputError, match=r"rows for 3 agents.*has 2"):
        check(scenario(data, file(tmp_path / "net.edges", "n9 n10\n")))
    with pytest.raises(InputError, match="the graph has 2 agents and the scenario 5"):
        check(scenario("gaussian", file(tmp_path / "net.edges"), agents=5))


def test_files_named_after_the_nodes_must_be_in_their_order(tmp_path):
    paths = [file(tmp_path / f"{name}.csv", f"x,y\n1,{name}\n")["path"] for name in "ba"]
    with pytest.raises(InputError, match="put `paths` in the order a, b"):
        check(scenario({"kind": "file", "paths": paths, "target": "y"}, file(tmp_path / "net.edges", "a b\n")))


@pytest.mark.slow
def test_wide_sparse_data_stays_sparse_and_follows_the_plain_recursion(go, tmp_path):
    features = sparse.random_array((400, 20_000), density=0.002, rng=0, format="csr")
    targets = np.sign(features @ np.random.default_rng(1).normal(size=20_000))
    dump_svmlight_file(features, targets, str(tmp_path / "wide"), zero_based=False)
    source = scenario(file(tmp_path / "wide", partition="contiguous"), "complete", agents=4)
    assert sparse.issparse(plan(source).objective.dataset.features)
    theta = np.zeros(20_000)
    for _ in range(20):
        theta -= 0.1 * (0.1 * theta - features.T @ (targets / (1 + np.exp(targets * (features @ theta)))) / 400)
    packed = go(source)
    final = packed.state["final"][0, 0, 0]
    np.testing.assert_allclose(final, theta[: len(final)], atol=1e-14)
    assert_same_bits(packed, go(source, workers=2, group_size=1))


@pytest.mark.slow
@pytest.mark.parametrize("name, least", [("digits", 0.9), ("breast_cancer", 0.93)])
def test_the_bundled_classifiers_learn(go, name, least):
    metrics = go(name).metrics
    assert metrics.filter(metrics["round"] == metrics["round"].max())["test_accuracy"].min() > least


@pytest.mark.slow
def test_the_bundled_regression_nears_the_ridge_solution(go):
    data = plan("diabetes").objective.dataset
    weights = np.repeat(1 / np.diff(data.bounds), np.diff(data.bounds)) / 12
    weighted = data.features.T * weights
    optimum = np.linalg.solve(weighted @ data.features + 0.1 * np.eye(11), weighted @ data.targets)
    errors = {
        name: np.linalg.norm(mean.mean(axis=0) - optimum, axis=1).mean()
        for name, mean in go("diabetes").tail_mean.items()
    }
    assert errors["extrapolated"] < errors["step/2"] / 2 < errors["step"] / 2
