import json

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax
from support import REFERENCE

from gossiplab.agents.problems import Problem

# The loss and its slope in the margins z, of the shape (rows, outputs).
LOSSES = {
    "least_squares": (lambda z, y: (z - y) ** 2 / 2, lambda z, y: z - y),
    "logistic": (lambda z, y: np.logaddexp(0, -y * z), lambda z, y: -y * expit(-y * z)),
    "sigmoid": (lambda z, y: expit(-y * z), lambda z, y: -y * expit(z) * expit(-z)),
    "softmax": (
        lambda z, y: -np.take_along_axis(log_softmax(z, axis=1), y.astype(int), 1),
        lambda z, y: softmax(z, axis=1) - (np.arange(3) == y),
    ),
}


def problem(kind, **settings):
    classes = {} if kind == "least_squares" else {"classes": 3 if kind == "softmax" else 2}
    return {"kind": kind, "l2": 0.1, "data": {"kind": "gaussian", "rows": [7, 30, 12], **classes}} | settings


def build(table, agents=None):
    return Problem.model_validate(table).build(agents, 0)


def local(kind, data, agent, theta, law=None):
    """One agent's loss and gradient."""
    rows = slice(*data.bounds[agent : agent + 2])
    x, y = data.features[rows], data.targets[rows, None]
    law = np.full(len(x), 1 / len(x)) if law is None else law
    margins = x @ theta.reshape(-1, x.shape[1]).T
    loss, slope = (function(margins, y) for function in LOSSES[kind])
    return law @ loss[:, 0] + 0.05 * theta @ theta, ((law[:, None] * slope).T @ x).ravel() + 0.1 * theta


@pytest.mark.parametrize("kind", LOSSES)
def test_the_loss_is_the_plain_mean_over_agents_whatever_rows_they_hold(kind):
    objective = build(problem(kind))
    points = np.random.default_rng(0).normal(size=(4, objective.dimension)) * [[0.01], [1], [10], [1000]]
    for point, loss, norm in zip(points, *objective.measure(points).values(), strict=True):
        losses, gradients = zip(*(local(kind, objective.dataset, agent, point) for agent in range(3)), strict=True)
        assert loss == pytest.approx(np.mean(losses), rel=1e-14)
        assert norm == pytest.approx(np.linalg.norm(np.mean(gradients, axis=0)), rel=1e-13)


@pytest.mark.parametrize("stream", ["full", "iid", {"kind": "iid", "batch": 5}], ids=str)
@pytest.mark.parametrize("kind", LOSSES)
def test_a_step_follows_the_local_gradient_on_average(go, kind, stream):
    objective, replicates = build(problem(kind)), 1 if stream == "full" else 3000
    start = np.random.default_rng(1).normal(size=(3, objective.dimension))
    scenario = {"rounds": 1, "replicates": replicates, "network": {"graph": "path", "every": 2}}
    result = go(scenario | {"problem": problem(kind, stream=stream), "algorithm": {"step": 1.0, "start": start}})
    directions = start - result.final["step"]
    expected = [local(kind, objective.dataset, agent, start[agent])[1] for agent in range(3)]
    assert (np.abs(directions.mean(axis=0) - expected) < 1e-14 + 4 * directions.std(axis=0) / replicates**0.5).all()


@pytest.mark.parametrize("kind", ["least_squares", "logistic", "softmax"])
def test_the_full_gradient_at_the_optimum_is_zero(kind):
    objective = build(problem(kind))
    gradients = [local(kind, objective.dataset, agent, objective.optimum)[1] for agent in range(3)]
    assert np.abs(np.mean(gradients, axis=0)).max() < 1e-14


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_optimum_does_not_depend_on_the_units_of_the_features(scale):
    def optimum(scale):
        data = {"kind": "gaussian", "classes": 2, "noise": 0, "scale": scale}
        return build({"kind": "logistic", "data": data}, 8).optimum

    np.testing.assert_allclose(optimum(scale) * scale, optimum(1.0), rtol=1e-13)


def test_a_wide_optimum_is_found_to_full_precision_without_a_hessian():
    objective = build(problem("logistic", data={"kind": "gaussian", "dimension": 333, "rows": 20, "classes": 2}), 3)
    gradients = [local("logistic", objective.dataset, agent, objective.optimum)[1] for agent in range(3)]
    assert np.abs(np.mean(gradients, axis=0)).max() < 1e-14


def test_under_a_markov_stream_the_optimum_is_the_stationary_law_s():
    chain = np.array([[0.9, 0.1, 0], [0.3, 0.4, 0.3], [0.5, 0, 0.5]])
    data, stream = {"kind": "gaussian", "rows": 3, "classes": 2}, {"kind": "markov", "transition": chain}
    objective, law = build(problem("logistic", data=data, stream=stream), 4), np.linalg.matrix_power(chain, 500)[0]
    gradients = [local("logistic", objective.dataset, agent, objective.optimum, law)[1] for agent in range(4)]
    assert np.abs(np.mean(gradients, axis=0)).max() < 1e-13


def test_separable_data_without_l2_has_no_optimum_and_no_error_metric(go):
    separable = {"kind": "logistic", "data": {"kind": "gaussian", "rows": 5, "spread": 50.0}}
    result = go({"agents": 1, "rounds": 5, "problem": separable, "algorithm": {"step": 0.01}})
    assert result.theory["optimum"] is None and "separable" in result.theory["reasons"]["optimum"]
    assert result.metrics["error"].null_count() == 6 and result.metrics["loss"].null_count() == 0


def test_generated_data_is_keyed_by_agent_and_copied_within_a_population():
    def features(agents, **data):
        return build({"kind": "logistic", "data": {"kind": "gaussian", **data}}, agents).dataset.features.reshape(
            agents, -1
        )

    assert np.array_equal(features(3), features(9)[:3])
    assert np.array_equal(features(8, populations=4), np.repeat(features(4), 2, axis=0))


def test_a_rotated_update_is_no_gradient_and_has_the_same_zero(go):
    base = {"agents": 1, "problem": {"kind": "quadratic"}, "algorithm": {"step": 0.05}}
    plain, turned = (go(base, {"rounds": 1, "problem.rotation": angle}).final["step"].ravel() for angle in (0, 60))
    np.testing.assert_allclose(turned, [[0.5, -(0.75**0.5)], [0.75**0.5, 0.5]] @ plain, atol=1e-15)
    assert go(base, {"rounds": 3000, "problem.rotation": 60}).metrics["error"][-1] < 1e-12


def test_the_tail_variance_of_the_reference_logistic_run_is_the_linearised_one(go):
    expected = json.loads((REFERENCE / "logistic.expected.json").read_text())["linearised_variance"]
    result = go(REFERENCE / "logistic.toml", {"problem.stream": "iid", "rounds": 200_000, "replicates": 20})
    assert result.tail_variance["step"].sum(axis=2).mean() == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(("samples", "ratio"), [("shared", 1 / 3), ("independent", 3)])
def test_the_extrapolated_variance_is_a_third_on_shared_samples_and_threefold_on_independent(go, samples, ratio):
    problem = {"kind": "quadratic", "noise": 1.0, "condition": 1}
    algorithm = {"step": 0.004, "richardson_romberg": {"samples": samples}}
    result = go(
        {
            "agents": 1,
            "rounds": 6000,
            "replicates": 4000,
            "problem": problem,
            "algorithm": algorithm,
            "record": {"points": 2},
        }
    )
    variances = {name: final.var(axis=0).mean() for name, final in result.final.items()}
    assert variances["extrapolated"] / variances["step"] == pytest.approx(ratio, rel=4 * np.sqrt(4 / 8000))


def test_extrapolation_removes_the_bias_of_markov_samples(go):
    data = {"kind": "gaussian", "rows": 4, "noise": 3.0}
    problem = {"kind": "least_squares", "l2": 0.1, "data": data, "stream": {"kind": "sticky", "mixing_time": 5}}
    algorithm = {"step": 0.004, "richardson_romberg": True}
    result = go(
        {
            "agents": 1,
            "rounds": 400_000,
            "replicates": 100,
            "problem": problem,
            "algorithm": algorithm,
            "record": {"points": 2},
        }
    )
    bias = {
        name: np.linalg.norm(mean.mean(axis=0) - result.theory["optimum"]) for name, mean in result.tail_mean.items()
    }
    error = np.linalg.norm(result.tail_mean["step"].std(axis=0)) / 10
    assert bias["step"] > 20 * error and bias["extrapolated"] < bias["step"] / 5


def test_sigmoid_loss_under_markov_samples_meets_the_rate_of_theorem_1(go):
    for network in {"graph": "ring"}, {"graph": "ring", "schedule": "matchings"}:
        result = go(
            {
                "agents": 8,
                "rounds": 10**6,
                "replicates": 4,
                "network": network,
                "problem": {
                    "kind": "sigmoid",
                    "l2": 0.01,
                    "data": {"kind": "gaussian", "rows": 50, "classes": 2},
                    "stream": "sticky",
                },
                "algorithm": {"kind": "dsa", "step": {"kind": "inverse_sqrt", "scale": 0.5, "offset": 10}},
            }
        )
        rounds, steps = np.arange(10**6 + 1), 0.5 / np.sqrt(np.arange(10**6 + 1) + 11)
        recorded, horizons = result.metrics.filter(replicate=0)["round"], np.geomspace(1e3, 1e6, 13).astype(int)
        for values in result.metrics["gradient_norm"] ** 2, result.metrics["consensus_error"]:
            curve = np.interp(rounds, recorded, values.to_numpy().reshape(4, -1).mean(axis=0))
            averages = (np.cumsum(steps * curve) / np.cumsum(steps))[horizons]
            slope = np.polyfit(np.log(horizons), np.log(averages), 1)[0]
            print(network, slope)
            assert slope <= -0.3
