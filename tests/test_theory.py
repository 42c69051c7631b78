"""Predictions against the reference values, closed forms and independent computations. Nothing is simulated here."""

import json
import tracemalloc

import numpy as np
import pytest
from scipy import linalg, sparse
from support import REFERENCE, gossiplab

from gossiplab.agents.problems import Objective
from gossiplab.analysis.theory import predict
from gossiplab.analysis.theory.budget import Budget
from gossiplab.analysis.theory.model import Model
from gossiplab.orchestration import Scenario, check
from gossiplab.orchestration.plan import Plan
from gossiplab.orchestration.prediction_table import print_predictions
from gossiplab.orchestration.study import Study

IRREGULAR = {"kind": "edges", "edges": [[0, 1], [0, 2], [0, 3], [3, 4]]}
ONE_WAY = {"kind": "edges", "edges": [[0, 1], [1, 2], [2, 3], [3, 4], [4, 0], [0, 2], [0, 3]], "directed": True}
QUADRATIC = {
    "agents": 5,
    "rounds": 1000,
    "network": {"graph": IRREGULAR},
    "problem": {"kind": "quadratic", "dimension": 2, "noise": 0.5},
    "algorithm": {"kind": "dsgd", "step": 0.02},
}


def rows(kind="logistic", stream="iid", **data):
    return {"kind": kind, "l2": 0.3, "stream": stream, "data": {"kind": "gaussian", "rows": 8, **data}}


def plan_of(overrides):
    return Plan(Study(QUADRATIC, overrides).cells[0].scenario)


def model_of(plan):
    return Model(plan.objective, plan.topology, plan.algorithm, Budget.of(0, True))


def assert_every_null_has_a_reason(table):
    json.dumps(table, allow_nan=False)
    for part in table, *table["series"].values():
        assert {key for key, value in part.items() if value is None} == set(part["reasons"])


@pytest.mark.parametrize(
    ("name", "overrides"), [("logistic", {"problem.stream": "iid"}), ("td", {}), ("quadratic", {})]
)
def test_check_gives_every_reference_value(name, overrides):
    table = check(REFERENCE / f"{name}.toml", overrides)
    for key, expected in json.loads((REFERENCE / f"{name}.expected.json").read_text()).items():
        if not key.startswith("after_"):
            np.testing.assert_allclose(table[key], expected, rtol=0, atol=1e-9, err_msg=key)
    assert Plan(Study(REFERENCE / f"{name}.toml", overrides).cells[0].scenario).predict().table == table


def test_the_command_prints_json_or_a_table():
    table = json.loads(gossiplab("check", REFERENCE / "td.toml", "--json").stdout)
    assert table == check(REFERENCE / "td.toml")
    printed = gossiplab("check", REFERENCE / "td.toml", "--accuracy", 0.1).stdout
    assert "[3.304, 1.977]" in printed
    assert "with extrapolation" in printed


def test_a_sweeps_table_keeps_users_text_and_names_broken_assumptions(capsys):
    cases = [{"name": "[red]x[/blue] :smile:", "network.faults.loss": 0.1}, {"name": "clean"}]
    print_predictions(check(QUADRATIC | {"sweep": {"cases": cases}}, accuracy=0.1))
    printed = capsys.readouterr().out
    assert "[red]x[/blue] :smile:" in printed
    assert "one-way loss" in printed.partition("Broken assumptions")[2]


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"algorithm.kind": "dsa"},
        {"algorithm.momentum": 0.6},
        {"problem.rotation": 40.0},
        {"algorithm.kind": "push_sum", "network.graph": ONE_WAY},
        {"network.graph": {"kind": "ring", "directed": True}},
        {"network.graph": "complete", "network.weights": {"kind": "metropolis", "lazy": 0.5}},
        {"agents": 250, "network.graph": "ring"},
        {"agents": 250, "network.graph": {"kind": "ring", "directed": True}},
        {"agents": 250, "network.graph": "complete", "algorithm.kind": "dsa"},
        {"problem.dimension": 70},
        {"problem": rows()},
        {"problem": rows("softmax", dimension=30), "algorithm.step": 0.01},
        {"problem": {"kind": "td"}, "algorithm.kind": "dsa", "algorithm.step": 0.3},
    ],
    ids=str,
)
def test_the_noiseless_recursion_is_at_rest_at_the_fixed_point(overrides):
    plan = plan_of(overrides)
    theta, weights = plan.predict(thorough=True).fixed_points[0], plan.topology.weights @ np.eye(plan.agents)
    angle = np.radians(overrides.get("problem.rotation", 0))
    push = plan.algorithm.step.at(0) / (1 - overrides.get("algorithm.momentum", 0)) * plan.objective.field(theta)
    if angle:
        push = push @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    mass = np.linalg.matrix_power(weights, 2**12).sum(axis=1, keepdims=True) if plan.agents == 5 else 1
    after = weights @ theta - push if plan.algorithm.kind == "dsa" else weights @ (mass * theta - push) / mass
    np.testing.assert_allclose(after, theta, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    "overrides",
    [{}, {"algorithm.kind": "dsa"}, {"algorithm.kind": "push_sum", "network.graph": ONE_WAY}, {"problem": rows()}],
    ids=str,
)
def test_the_first_order_bias_is_the_fixed_points_slope(overrides):
    table = check(QUADRATIC, overrides | {"algorithm.step": 1e-7})
    np.testing.assert_allclose(np.array(table["fixed_point"]) - table["optimum"], table["first_order_bias"], rtol=1e-3)
    parts = np.add(table["first_order_consensus_bias"], table["first_order_disagreement_bias"])
    np.testing.assert_allclose(parts, table["first_order_bias"])


@pytest.mark.parametrize("kind", ["logistic", "least_squares", "softmax"])
@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_row_derivatives_match_differences_of_the_field(kind, stored):
    plan = plan_of({"problem": rows(kind, rows=[3, 8, 8, 5, 3]) | {"rotation": 25.0}})
    objective, rng = plan.objective, np.random.default_rng(0)
    objective.dataset.features = stored(objective.dataset.features)
    plan.objective = type(objective)(objective.problem, objective.dataset)
    local = model_of(plan).local
    theta, way = rng.normal(size=(2, 5, plan.dimension))
    ahead, here, behind = (local.field(theta + shift * way) for shift in (1e-4, 0, -1e-4))
    np.testing.assert_allclose(np.einsum("kij,kj->ki", local.jacobians(theta), way), (ahead - behind) / 2e-4, atol=1e-6)
    second = (ahead - 2 * here + behind) / 1e-8
    np.testing.assert_allclose(local.bends(theta, way[:, :, None] * way[:, None]), second, atol=1e-5)


CHAIN = np.random.default_rng(1).dirichlet(np.ones(8) / 3, size=(5, 8))


@pytest.mark.parametrize(
    "stream",
    [
        {"kind": "sticky", "mixing_time": 4.0, "batch": 3},
        {"kind": "walk", "lazy": 0.3},
        {"kind": "markov", "transition": CHAIN},
        {"kind": "markov", "transition": CHAIN[0]},
    ],
    ids=lambda stream: stream["kind"],
)
def test_the_covariance_under_markov_samples_sums_the_autocovariances(stream):
    plan = plan_of({"problem": rows("least_squares", stream), "algorithm.step": 1e-3})
    table, data, stream = plan.predict(thorough=True).table, plan.objective.dataset, plan.objective.problem.stream
    gradients = ((data.features @ table["optimum"] - data.targets)[:, None] * data.features).reshape(5, 8, 2)
    total, slowest = np.zeros((2, 2)), 0
    for agent, law in enumerate(plan.objective.shares.reshape(5, 8)):
        kernel, centred = stream.kernel(agent, 8), gradients[agent] - law @ gradients[agent]
        lags = [centred.T * law @ np.linalg.matrix_power(kernel, lag) @ centred for lag in range(200)]
        total += (sum(lags) + sum(lags).T - lags[0]) / 25 / stream.batch
        slowest = max(slowest, np.sort(np.abs(np.linalg.eigvals(kernel)))[-2])
    hessian = plan.objective.hessian(np.zeros(2))
    np.testing.assert_allclose(table["covariance"], linalg.solve_continuous_lyapunov(hessian, 1e-3 * total), rtol=1e-8)
    assert table["mixing_time"] == pytest.approx(1 / (1 - slowest))
    assert table["stationary_mean"] is None


@pytest.mark.parametrize(
    ("extrapolation", "ratio"),
    [(True, 1 / 3), ({"samples": "independent"}, 3), ({"levels": 3, "samples": "independent"}, 35 / 9)],
)
def test_the_extrapolated_variance_has_its_closed_form(extrapolation, ratio):
    series = check(QUADRATIC, {"algorithm.richardson_romberg": extrapolation, "algorithm.step": 1e-5})["series"]
    assert series["extrapolated"]["variance"] / series["step"]["variance"] == pytest.approx(ratio)
    assert series["extrapolated"]["graph_variance"] == pytest.approx(series["extrapolated"]["variance"], rel=3e-3)


@pytest.mark.parametrize(
    ("graph", "schedule", "second"),
    [
        ("complete", {"kind": "dropout", "probability": 0.3}, 0.3),
        ("ring", {"kind": "dropout", "probability": 0.25}, 0.25 + 0.75 * 2 / 3),
        ("complete", "pairwise", 1 - 1 / 5),
        ("ring", {"kind": "matchings", "order": "random"}, 0.75),
        ("complete", {"kind": "random_regular", "degree": 3}, 1 - 6 / 5 * 3 / 4),
    ],
)
def test_random_edges_use_the_expected_matrix(graph, schedule, second):
    table = check(QUADRATIC, {"agents": 6, "network": {"graph": graph, "schedule": schedule}})
    assert table["lambda_2"] == pytest.approx(second)
    assert table["stationary_mean"] == table["fixed_point"] is not None
    assert table["graph_covariance"] is table["window"] is None


@pytest.mark.parametrize(
    ("network", "window", "factor"),
    [
        ({"schedule": "one_peer_exponential"}, 3, 0),
        ({"graph": "ring", "schedule": "matchings"}, 2, 0.5**0.5),
        ({"graph": "ring", "every": 5}, 5, (1 + 2**0.5) / 3),
    ],
)
def test_a_schedules_window_and_its_contraction(network, window, factor):
    table = check(QUADRATIC, {"agents": 8, "network": network})
    assert (table["window"], table["window_contraction"]) == (window, pytest.approx(factor))


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"network.every": 2}, "local steps"),
        ({"network.schedule": "matchings"}, "independently"),
        ({"network.schedule": {"kind": "bursts", "failure": 0.1, "recovery": 0.2}}, "independently"),
        ({"network.faults.loss": 0.1}, "one-way loss"),
        ({"network.faults.delay": 1}, "delayed"),
        ({"network.faults.offline": 0.1}, "offline"),
        ({"network.faults.slow": 0.1}, "slow agents"),
        ({"algorithm.kind": "extra", "network.schedule": "pairwise"}, "fixed W"),
        ({"algorithm.kind": "choco", "algorithm.compressor": "sign"}, "compression"),
        ({"algorithm.step": {"kind": "inverse_sqrt", "scale": 0.1}}, "decays"),
        ({"algorithm.step": 2.0}, "unstable"),
        ({"algorithm.step": 2.0, "algorithm.kind": "gradient_tracking"}, "unstable"),
        ({"problem": rows(stream="shuffled")}, "shuffled"),
        ({"problem": rows("sigmoid")}, "not convex"),
    ],
    ids=str,
)
def test_a_prediction_whose_assumptions_fail_is_left_out_with_its_reason(overrides, cause, capsys):
    theory = plan_of(overrides).predict(thorough=True, accuracy=0.1)
    assert theory.fixed_points is None
    assert_every_null_has_a_reason(theory.table)
    for key in "fixed_point", "first_order_bias", "covariance", "noise_bias", "stationary_mean", "settling_rounds":
        assert cause in theory.table["reasons"][key], key
    print_predictions(theory.table)
    assert cause in capsys.readouterr().out


def test_the_bias_of_td_keeps_its_slope_at_a_tiny_step():
    small, tiny = (check(REFERENCE / "td.toml", {"algorithm.step": step})["series"]["step"] for step in (1e-4, 1e-7))
    assert tiny["bias"] == pytest.approx(small["bias"] / 1000, rel=1e-3)


def test_a_step_that_overflows_gives_reasons_and_no_error():
    overrides = {"agents": 210, "network.graph": "ring", "problem": {"kind": "td"}, "algorithm.step": 1e200}
    table = check(QUADRATIC, overrides)
    assert table["fixed_point"] is None
    assert_every_null_has_a_reason(table)


def test_dsa_loses_stability_where_its_bound_says():
    alike = {"agents": 4, "network.graph": "ring", "algorithm.kind": "dsa", "problem.condition": 1.0}
    assert check(QUADRATIC, alike | {"algorithm.step": 0.666})["fixed_point"]
    assert "unstable" in check(QUADRATIC, alike | {"algorithm.step": 0.667})["reasons"]["fixed_point"]


def test_a_users_problem_gets_what_its_field_allows():
    plan = plan_of({})

    class Unknown(Objective):
        problem, agents, dimension, solution = None, 5, 2, plan.objective.solution

    class WithField(Unknown):
        field = staticmethod(plan.objective.field)

    known = plan.predict().table
    bare, better = (predict(kind(), plan.topology, plan.algorithm, 100).table for kind in (Unknown, WithField))
    assert_every_null_has_a_reason(bare)
    assert (bare["rho"], bare["fixed_point"], better["covariance"]) == (known["rho"], None, None)
    np.testing.assert_allclose(better["fixed_point"], known["fixed_point"], atol=1e-12)
    np.testing.assert_allclose(better["first_order_bias"], known["first_order_bias"], atol=1e-9)


def test_a_ring_of_100_000_agents_needs_no_dense_matrix():
    tracemalloc.start()
    try:
        table = check(QUADRATIC, {"agents": 100_000, "network.graph": "ring"})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5e8  # a dense W would take 8e10 bytes
    gap = 4 / 3 * np.sin(np.pi / 100_000) ** 2
    assert table["spectral_gap"] == pytest.approx(gap, rel=1e-5)
    assert table["Lambda"] == pytest.approx(2 * (1 - gap) / gap, rel=1e-5)
    assert table["lambda_min"] == pytest.approx(-1 / 3)
    assert len(table["fixed_point"]) == 100_000
    assert_every_null_has_a_reason(table)


def test_before_a_short_large_run_theory_is_skipped_and_small():
    plan = Plan(Scenario(**QUADRATIC | {"agents": 50_000, "rounds": 10, "network": {"graph": "ring"}}))
    table = plan.predict().table
    assert "would hold up the run" in table["reasons"]["fixed_point"]
    assert len(json.dumps(table)) < 20_000


def test_a_large_complete_graph_is_never_listed():
    plan = plan_of({"agents": 20_000, "network.graph": "complete"})
    table = plan.predict(thorough=True).table
    assert "edges" not in vars(plan.topology.graph)
    assert table["linearised_variance"] == pytest.approx(np.trace(table["covariance"]), rel=0.05)


@pytest.mark.slow
def test_an_expanders_spectrum_is_found_by_iteration():
    plan = plan_of({"agents": 1500, "network.graph": {"kind": "random_regular", "degree": 8}})
    table, values = plan.predict(thorough=True).table, np.linalg.eigvalsh(plan.topology.weights.matrix.toarray())
    assert (table["lambda_min"], table["lambda_2"]) == pytest.approx((values[0], values[-2]), abs=1e-9)
