"""Predictions against simulation. Tolerances are standard errors between replicates."""

import numpy as np
import pytest
from test_theory import ONE_WAY, QUADRATIC, rows

from gossiplab.orchestration import check

LONG = {"rounds": 20_000, "replicates": 64, "record": {"points": 2, "tail": 0.9}}
TD = {"kind": "td", "discount": 0.5, "mdp": {"kind": "garnet", "states": 6, "dimension": 2}}
slow = pytest.mark.slow


def assert_agrees(samples, predicted, slack=0.0):
    """`slack` is the share by which an approximate prediction may miss."""
    error = samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
    np.testing.assert_array_less(np.abs(samples.mean(axis=0) - predicted), 4.5 * error + slack * np.abs(predicted))


def variances(run, series="step"):
    means = run.tail_mean[series]
    return (run.tail_variance[series] + (means - means.mean(axis=0)) ** 2).sum(axis=2).mean(axis=1)


@pytest.mark.parametrize(
    "overrides",
    [
        {"algorithm.richardson_romberg": True},
        {"algorithm.kind": "gradient_tracking"},
        *(
            pytest.param(overrides, marks=slow)
            for overrides in [
                {"algorithm.richardson_romberg": {"levels": 3}, "problem.rotation": 30.0},
                {"algorithm.richardson_romberg": {"samples": "independent"}},
                {"algorithm.kind": "dsa"},
                {"algorithm.momentum": 0.5},
                {"algorithm.kind": "exact_diffusion"},
                {"algorithm.kind": "extra"},
                {"algorithm.kind": "choco", "algorithm.consensus_step": 0.4},
                {"algorithm.kind": "push_sum", "network.graph": ONE_WAY},
                {"algorithm.kind": "push_diging", "network.graph": ONE_WAY},
                {"network.graph": "complete"},
            ]
        ),
    ],
    ids=str,
)
def test_on_quadratics_the_mean_and_the_variance_with_the_graph_are_exact(go, overrides):
    run = go(QUADRATIC | LONG, {"algorithm.step": 0.05} | overrides)
    for name, predicted in check(QUADRATIC, {"algorithm.step": 0.05} | overrides)["series"].items():
        assert predicted["noise_bias"] == 0
        assert_agrees(run.tail_mean[name], predicted["fixed_point"])
        assert_agrees(variances(run, name), predicted["graph_variance"])


@slow
@pytest.mark.parametrize(
    "problem",
    [
        rows(stream={"kind": "sticky", "mixing_time": 3.0}),
        rows("softmax", {"kind": "iid", "batch": 2}) | {"rotation": 30.0},
        {"kind": "autoregressive", "correlation": 0.7},
        *(TD | {"trajectory": trajectory} for trajectory in ("shared", "independent", "iid")),
    ],
    ids=str,
)
def test_at_a_small_step_the_variance_is_the_first_order_one(go, problem):
    overrides = {"problem": problem, "algorithm.step": 0.002, "network.graph": "complete", "rounds": 400_000}
    run = go(QUADRATIC | LONG, overrides)
    assert_agrees(variances(run), run.theory["series"]["step"]["variance"], slack=0.02)


@slow
@pytest.mark.parametrize(
    "overrides",
    [
        {"network.schedule": {"kind": "dropout", "probability": 0.3}},
        {"network.schedule": "pairwise", "algorithm.kind": "dsa"},
        {"agents": 6, "network": {"schedule": {"kind": "random_regular", "degree": 3}}},
        {"problem": TD | {"rotation": 20.0}, "algorithm.step": 0.3},
        {"problem": TD, "algorithm.step": 0.3, "network.schedule": {"kind": "matchings", "order": "random"}},
    ],
    ids=str,
)
def test_the_long_run_mean_of_a_linear_problem_is_exact(go, overrides):
    run = go(QUADRATIC | LONG, overrides | {"rounds": 100_000})
    assert_agrees(run.tail_mean["step"], run.theory["stationary_mean"])


@pytest.mark.parametrize("extrapolated", [False, True])
def test_the_suggested_step_and_rounds_reach_the_accuracy(go, extrapolated):
    plan = check(QUADRATIC, accuracy=0.03)["accuracy"]["extrapolated" if extrapolated else "plain"]
    settings = {"algorithm.step": plan["step"], "rounds": plan["rounds"], "algorithm.richardson_romberg": extrapolated}
    run = go(QUADRATIC | LONG, settings)
    error = np.sqrt(((run.final[run.series[-1]] - run.theory["optimum"]) ** 2).sum(axis=2).mean())
    assert 0.02 < error < 0.033


@pytest.mark.parametrize("start", [10.0, -30.0, {"kind": "gaussian", "scale": 20.0, "shared": True}], ids=str)
def test_the_suggested_rounds_allow_for_a_distant_start_on_a_loss_that_flattens(go, start):
    problem = {"kind": "logistic", "l2": 0.001, "data": {"kind": "gaussian", "rows": 30, "classes": 2}}
    scenario = {"seed": 1, "agents": 8, "rounds": 1, "replicates": 64, "network": {"graph": "ring"}, "problem": problem}
    scenario["algorithm"] = {"step": 0.01, "start": start}
    suggested = check(scenario, accuracy=0.05)["accuracy"]["plain"]
    run = go(scenario, {"algorithm.step": suggested["step"], "rounds": suggested["rounds"]})
    squares = run.curve("squared_error").values[0]
    assert squares[:, -1].mean() < 0.05**2 + 4 * squares[:, -1].std() / 8
    assert squares[:, run.curve("squared_error").rounds < suggested["rounds"] / 5].mean(axis=0).min() > 0.05**2


def test_after_the_settling_rounds_a_tenth_of_the_bias_is_left(go):
    exact = {"problem.noise": 0.0, "algorithm.start": 5.0}
    table = check(QUADRATIC, exact)
    run = go(QUADRATIC, exact | {"rounds": table["settling_rounds"]})
    assert 0.005 < run.metrics["fixed_point_error"][-1] / table["series"]["step"]["bias"] < 0.11


def test_a_suggested_step_reaches_its_accuracy_on_a_ring_too_large_for_the_covariance_with_the_graph(go):
    problem = {"kind": "quadratic", "noise": 1.0, "populations": 1}
    scenario = {
        "agents": 3000,
        "rounds": 1,
        "network": {"graph": "ring"},
        "problem": problem,
        "algorithm": {"step": 0.1},
    }
    advice = check(scenario, accuracy=0.05)["accuracy"]["plain"]
    result = go(scenario, {"algorithm.step": advice["step"], "rounds": advice["rounds"], "record.points": 2})
    assert result.metrics["squared_error"][-1] <= 0.05**2
