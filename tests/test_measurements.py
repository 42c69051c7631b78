"""Estimates from a run's folder, against closed forms."""

import json
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

from gossiplab.analysis import load
from gossiplab.analysis.estimates import distance
from gossiplab.analysis.levels import expected_norm
from gossiplab.analysis.settling import verdict
from gossiplab.orchestration import InputError

# Two agents with f_k = ½|θ − θ_k|² and W = [[¾, ¼], [¼, ¾]]. Their mean and half their difference are AR(1) chains.
OPTIMA = np.array([[2.0, 1.0], [0.0, 1.0]])


@pytest.fixture
def pair(tmp_path):
    np.savez(tmp_path / "pair.npz", hessians=np.stack([np.eye(2)] * 2), optima=OPTIMA)
    return {
        "rounds": 2000,
        "network": {"graph": "complete", "weights": {"kind": "metropolis", "lazy": 0.5}},
        "problem": {"kind": "quadratic", "path": str(tmp_path / "pair.npz"), "noise": 1.0},
        "algorithm": {"step": 0.1},
    }


def bias_of(step):
    return step / (1 + step)


def variance_of(step):
    return sum((factor * step) ** 2 / (1 - (factor * (1 - step)) ** 2) for factor in (1, 0.5))


def within(row, name, expected, errors=4):
    return abs(row[name] - expected) < errors * row[f"{name}_se"] < expected


@pytest.mark.parametrize("size", [{"replicates": 200}, {"rounds": 200_000, "record.points": 2000}])
def test_bias_variance_and_squared_error_match_the_closed_form(go, pair, size):
    run = go(pair, size)
    row = run.stationary.row(0, named=True)
    assert within(row, "bias", bias_of(0.1))
    assert within(row, "variance", variance_of(0.1))
    assert within(row, "squared_error", bias_of(0.1) ** 2 + variance_of(0.1))
    assert row["bias_low"] < row["bias"] < row["bias_high"]
    assert row["decentralization_bias"] == pytest.approx(bias_of(0.1))
    assert row["noise_bias_low"] == 0  # a quadratic has none
    assert row["settled"]
    predicted = dict(run.against_theory.select("quantity", "predicted").rows())
    assert predicted["squared_error"] == pytest.approx(bias_of(0.1) ** 2 + variance_of(0.1))


def test_a_short_tail_gets_back_the_variance_of_its_own_mean(go, pair):
    run = go(pair, {"replicates": 2000, "rounds": 200, "record.tail": 0.1})
    assert run.tail_variance["step"].sum(axis=2).mean() < 0.6 * variance_of(0.1)
    assert within(run.stationary.row(0, named=True), "variance", variance_of(0.1))


def test_batch_means_give_one_replicate_the_standard_error_of_the_closed_form(go, pair):
    """With equal optima on the complete graph, the tail mean's variance is 1 / (m × rounds) in each coordinate."""
    scenario = pair | {"network": {"graph": "complete"}, "rounds": 20_000}
    runs = [go(scenario, {"seed": seed, "record.points": 20}) for seed in range(12)]
    floors = [run.tails["step"].bias.floor for run in runs]
    assert np.mean(floors) == pytest.approx(2 / (2 * 10_000), rel=4 * stats.sem(floors) / np.mean(floors))
    assert sum(run.stationary["bias_low"][0] == 0 for run in runs) >= 11


@pytest.mark.parametrize(
    ("agents", "dimension", "common"), [(1, 1, True), (6, 50, True), (2, 2, True), (200, 2, False)]
)
@pytest.mark.parametrize("signal", [0, 1, 3, 10])
def test_the_interval_of_a_noisy_norm_covers_the_truth(agents, dimension, common, signal):
    random, count, trials = np.random.default_rng(0), 10, 150
    truth = random.normal(size=(agents, dimension)) * random.exponential(size=(agents, 1))
    truth -= truth.mean(axis=0) * (agents > 1)
    size = signal * np.sqrt(dimension / count)
    truth *= size / np.linalg.norm(truth, axis=1).mean()
    covered = 0
    for samples in truth + random.normal(size=(trials, count, 1 if common else agents, dimension)):
        low, high = distance(samples.mean(axis=0), samples - samples.mean(axis=0)).interval
        covered += low <= size <= high
    assert covered / trials > 0.95 - 3 * np.sqrt(0.95 * 0.05 / trials)


def test_noise_in_many_coordinates_does_not_pass_for_bias():
    samples = np.random.default_rng(1).normal(size=(10, 1, 10_000)) + 0.1
    estimate = distance(samples.mean(axis=0), samples - samples.mean(axis=0))
    assert estimate.plain > 30
    assert abs(estimate.value - 10) < 3 * estimate.standard_error < 10


def test_the_predicted_level_is_the_mean_of_a_gaussian_norm():
    assert expected_norm(np.zeros((1, 3)), 4 * np.eye(3)) == pytest.approx(2 * stats.chi(3).mean(), rel=1e-5)
    rice = np.sqrt(np.pi / 2) * special.hyp1f1(-0.5, 1, -25 / 2)
    assert expected_norm(np.array([[3.0, 4.0]]), np.eye(2)) == pytest.approx(rice, rel=1e-5)
    assert expected_norm(np.array([[3.0, 4.0], [0.0, 1.0]]), np.zeros((2, 2))) == pytest.approx(3, rel=1e-5)


@pytest.mark.parametrize("replicates", [1, 3, 20])
@pytest.mark.parametrize(("rounds", "settled"), [(300, False), (20_000, True)])
def test_a_tail_is_settled_only_after_the_transient(go, pair, replicates, rounds, settled):
    run = go(pair, {"replicates": replicates, "rounds": rounds, "algorithm.step": 0.01, "algorithm.start": 10.0})
    assert run.stationary["settled"].to_list() == [settled]


def test_a_run_that_barely_moves_has_not_settled(go, pair):
    assert go(pair, {"algorithm.step": 1e-6, "problem.noise": 0.0}).tails["step"].settled is False


def test_a_spread_that_still_grows_has_not_settled(go, pair):
    changes = {"algorithm.step": 1e-4, "algorithm.start": [1.0, 1.0], "replicates": 50}
    assert go(pair | {"network": {"graph": "complete"}}, changes).tails["step"].settled is False


def test_one_replicate_of_a_random_walk_is_seldom_called_settled(go, pair):
    scenario = pair | {"network": {"graph": "complete"}, "algorithm": {"kind": "gradient_tracking", "step": 0.01}}
    verdicts = [go(scenario, {"seed": seed, "network.faults.loss": 0.3}).tails["step"].settled for seed in range(10)]
    assert verdicts.count(True) <= 2


def test_exact_gradients_give_the_rate_and_the_cost_of_the_recursion(go, pair):
    """On the complete graph the error is √2 × (1 − γ)^t."""
    scenario = pair | {"network": {"graph": "complete"}, "rounds": 150}
    run = go(scenario, {"problem.noise": 0.0, "algorithm.richardson_romberg": True})
    rates = dict(run.rates.filter(metric="fixed_point_error").select("series", "rate").rows())
    assert rates["step"] == pytest.approx(-np.log(0.9), rel=0.01)
    assert rates["step/2"] == pytest.approx(-np.log(0.95), rel=0.01)

    rounds = np.arange(151)
    errors = {"step": 0.9**rounds, "extrapolated": abs(2 * 0.95**rounds - 0.9**rounds)}
    for chains, (series, error) in enumerate(errors.items(), 1):
        needed = int(np.argmax(np.sqrt(2) * error <= 0.01))
        row = run.cost(0.01).filter(series=series).select("round", "gradients", "messages", "bytes").row(0)
        assert row == (needed, chains * 2 * needed, chains * 2 * needed, chains * 2 * 16 * needed)
    assert run.cost(1e-30)["round"].null_count() == 3
    with pytest.raises(InputError, match="above 0"):
        run.cost(-1)


def test_an_accuracy_under_the_noise_is_not_reached_by_a_lucky_last_round(go, pair):
    runs = [go(pair, {"seed": seed}) for seed in range(6)]
    luckiest = min(runs, key=lambda run: run.metrics["error"][-1])
    assert luckiest.cost(1.001 * luckiest.metrics["error"][-1])["round"].to_list() == [None]


def test_weighted_averages_match_the_sum_over_every_round(go, pair):
    changes = {"algorithm.step": {"kind": "inverse_sqrt", "scale": 0.2, "offset": 10}, "problem.noise": 0.0}
    dense, sparse = go(pair, changes | {"record.points": 2001}), go(pair, changes)
    steps = 0.2 / np.sqrt(np.arange(2001) + 11)
    terms = {
        "weighted_squared_gradient_norm": dense.metrics["gradient_norm"].to_numpy() ** 2,
        "weighted_consensus_error": dense.metrics["consensus_error"].to_numpy(),
    }
    for metric, values in terms.items():
        exact = np.cumsum(steps * values) / np.cumsum(steps)
        for run, tolerance in (dense, 1e-12), (sparse, 0.005):
            table = run.weighted_averages.filter(metric=metric)
            np.testing.assert_allclose(table["value"], exact[table["round"].to_numpy()], rtol=tolerance)
    assert sparse.rates.filter(metric="weighted_squared_gradient_norm")["rate"][0] == pytest.approx(0.55, abs=0.05)


def test_slopes_against_the_step_leave_out_a_cell_that_has_not_settled(go, pair):
    cases = [{"algorithm.step": step, "rounds": int(100 / step)} for step in (0.002, 0.004, 0.008)]
    scenario = pair | {"sweep": {"cases": [*cases, {"algorithm.step": 1e-4, "rounds": 100}]}}
    slopes = go(scenario, {"problem.noise": 0.0, "algorithm.richardson_romberg": True}).slopes.filter(quantity="bias")
    assert slopes["slope"].to_list() == pytest.approx([1, 1, 2], abs=0.02)
    assert slopes.select("against", "cells", "unsettled").unique().rows() == [("step", 3, 1)]


def test_the_variance_falls_as_one_over_the_agents_on_each_graph_apart(go):
    sweep = go({
        "rounds": 4000, "replicates": 10, "problem": {"kind": "quadratic", "noise": 1.0, "populations": 1},
        "algorithm": {"step": 0.05}, "sweep": {"agents": [4, 8, 16], "network.graph": ["complete", "path"]},
    })  # fmt: skip
    complete, path = sweep.slopes.filter(quantity="variance").to_dicts()
    assert (complete["group"], path["group"]) == ("complete", "path")
    assert abs(complete["slope"] + 1) < 4 * complete["slope_se"] < 0.2
    assert complete["predicted"] == pytest.approx(-1)
    assert path["slope"] > -0.8


def test_a_sweeps_tables_have_a_column_for_each_swept_key(go, pair):
    cases = [{"name": "plain"}, {"name": "long", "rounds": 30}]
    axes = {"algorithm.step": [1, 0.5], "network.graph": ["path", {"kind": "clusters", "count": 1}]}
    sweep = go(pair | {"rounds": 20, "sweep": axes | {"cases": cases}})
    keys = sweep.metrics.select("case", "rounds", "algorithm.step", "network.graph").unique(maintain_order=True)
    assert keys.rows() == [
        (case, rounds, step, graph)
        for case, rounds in (("plain", 20), ("long", 30))
        for step in (1.0, 0.5)
        for graph in ("path", "clusters count=1")
    ]
    last = sweep.metrics.filter(pl.col("algorithm.step") == 0.5, case="long").tail(31)
    assert last.select(sweep.runs[-1].metrics.columns).equals(sweep.runs[-1].metrics)
    assert len(sweep.stationary) == 8


def test_a_swept_key_never_hides_a_column_of_the_same_name(go, pair):
    folder = go(pair | {"rounds": 5, "sweep": {"seed": [1, 2]}}).folder
    manifest = json.loads((folder / "manifest.json").read_text())
    for cell in manifest["cells"]:
        cell["settings"] = {"round": cell["settings"]["seed"]}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    metrics = load(folder).metrics
    assert metrics["round"].to_list() == [*range(6)] * 2
    assert metrics["sweep.round"].to_list() == [1] * 6 + [2] * 6


def test_compared_runs_are_told_apart_by_what_differs(go, pair):
    both = load(go(pair).folder, go(pair, {"algorithm.step": 0.2}).folder)
    assert both.stationary.select("run", "algorithm.step").rows() == [("run0", 0.1), ("run1", 0.2)]


def test_the_bias_is_split_where_the_fixed_point_is_too_large_for_the_theory_file(go):
    scenario = {"agents": 1500, "rounds": 400, "network": {"graph": "ring"}, "algorithm": {"step": 0.1}}
    run = go(scenario | {"problem": {"kind": "quadratic"}})
    assert run.theory["series"]["step"]["fixed_point"] is None
    assert run.tails["step"].noise_bias.value < 1e-8 < run.tails["step"].bias.value


def test_a_run_that_is_slowly_blowing_up_is_not_called_settled():
    """Each replicate's error grows tenfold over the tail, from sizes that lie orders of magnitude apart."""
    errors = (10.0 ** np.arange(8))[:, None] * np.geomspace(1, 10, 40)
    run = SimpleNamespace(headline="error", tail_values=lambda metric: errors[None])
    assert verdict(run, 0, None, 1.0, None, 1.0, 1.0)[0] is False
