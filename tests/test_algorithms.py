import json

import numpy as np
import pytest
from rounds import metropolis
from support import REFERENCE

QUADRATIC = REFERENCE / "quadratic.toml"
EXPECTED = json.loads((REFERENCE / "quadratic.expected.json").read_text())
HESSIANS, OPTIMA = (np.load(REFERENCE / "quadratic.npz")[name] for name in ("hessians", "optima"))
W = metropolis(5, [[0, 1], [0, 2], [0, 3], [3, 4]])
ARCS = [[0, 1], [1, 2], [2, 3], [3, 4], [4, 0], [0, 2], [0, 3], [3, 1]]
DIRECTED = {"kind": "edges", "edges": ARCS, "directed": True}
START = np.arange(15.0).reshape(5, 3) ** 0.5


def gradient(theta):
    return np.einsum("kij,kj->ki", HESSIANS, theta - OPTIMA)


def splitting():
    matrix = np.eye(5)
    matrix[tuple(np.transpose(ARCS)[::-1])] = 1
    return matrix / matrix.sum(axis=0)


def dsgd(steps, momentum=0.0):
    theta, velocity = START, 0
    for step in steps:
        velocity = momentum * velocity + gradient(theta)
        theta = W @ (theta - step * velocity)
    return theta


def dsa(steps):
    theta = START
    for step in steps:
        theta = W @ theta - step * gradient(theta)
    return theta


def gradient_tracking(steps):
    theta, tracker = START, gradient(START)
    for step in steps:
        following = W @ (theta - step * tracker)
        theta, tracker = following, W @ tracker + gradient(following) - gradient(theta)
    return theta


def exact_diffusion(steps):
    theta = previous = START
    for step in steps:
        adapted = theta - step * gradient(theta)
        theta, previous = (np.eye(5) + W) @ (adapted + theta - previous) / 2, adapted
    return theta


def extra(steps):
    before, theta, both = START, W @ START - steps[0] * gradient(START), np.eye(5) + W
    for earlier, step in zip(steps, steps[1:], strict=False):  # noqa: RUF007
        before, theta = theta, both @ theta - both @ before / 2 - (step * gradient(theta) - earlier * gradient(before))
    return theta


def push_sum(steps):
    matrix, numerator, mass = splitting(), START, np.ones((5, 1))
    for step in steps:
        numerator, mass = matrix @ (numerator - step * gradient(numerator / mass)), matrix @ mass
    return numerator / mass


def push_diging(steps):
    matrix, numerator, mass, tracker = splitting(), START, np.ones((5, 1)), gradient(START)
    for step in steps:
        old = gradient(numerator / mass)
        numerator, mass = matrix @ (numerator - step * tracker), matrix @ mass
        tracker = matrix @ tracker + gradient(numerator / mass) - old
    return numerator / mass


def choco(steps, compressor, consensus_step):
    theta, public, average = START, 0, 0
    for step in steps:
        half = theta - step * gradient(theta)
        gap = half - public
        if compressor == "sign":
            sent = np.abs(gap).mean(axis=1, keepdims=True) * np.sign(gap)
        else:
            sent = gap * (np.abs(gap) >= np.sort(np.abs(gap), axis=1)[:, [-compressor["k"]]])
        public, average = public + sent, average + W @ sent
        theta = half + consensus_step * (average - public)
    return theta


RECURSIONS = [
    *[(recursion, {}) for recursion in (dsgd, dsa, gradient_tracking, exact_diffusion, extra, push_sum, push_diging)],
    (dsgd, {"momentum": 0.6}),
    (choco, {"compressor": {"kind": "top_k", "k": 2}, "consensus_step": 0.5}),
    (choco, {"compressor": "sign", "consensus_step": 0.5}),
]
STEPS = [
    (0.05, np.full(30, 0.05)),
    ({"kind": "inverse_sqrt", "scale": 0.2, "offset": 10}, 0.2 / np.sqrt(np.arange(1, 31) + 10)),
    ({"kind": "power", "scale": 0.2, "offset": 3, "power": 0.8}, 0.2 / (np.arange(1, 31) + 3) ** 0.8),
]


@pytest.mark.parametrize("kind", ["dsgd", "dsa", "gradient_tracking", "exact_diffusion", "extra"])
def test_the_reference_quadratic(go, kind):
    final = go(QUADRATIC, {"algorithm.kind": kind}).final["step"][0]
    np.testing.assert_allclose(final, EXPECTED[f"after_30_rounds/{kind}"], rtol=0, atol=1e-12)


def test_the_reference_quadratic_on_a_sequence_of_graphs(go):
    schedule = {"kind": "sequence", "edges": [[[0, 1], [3, 4]], [[0, 2], [0, 3]]]}
    final = go(QUADRATIC, {"algorithm.kind": "dsa", "network.schedule": schedule}).final["step"][0]
    np.testing.assert_allclose(final, EXPECTED["after_30_rounds/dsa/sequence"], rtol=0, atol=1e-12)


def test_the_reference_logistic_regression(go):
    expected, result = json.loads((REFERENCE / "logistic.expected.json").read_text()), go(REFERENCE / "logistic.toml")
    for series in "step", "step/2":
        np.testing.assert_allclose(result.final[series][0], expected[f"after_50_rounds/{series}"], rtol=0, atol=1e-12)
    np.testing.assert_allclose(result.theory["optimum"], expected["optimum"], rtol=0, atol=1e-14)


@pytest.mark.parametrize(("step", "steps"), STEPS, ids=["constant", "inverse_sqrt", "power"])
@pytest.mark.parametrize(
    ("recursion", "settings"), RECURSIONS, ids=lambda value: getattr(value, "__name__", str(value))
)
def test_each_algorithm_follows_its_recursion_in_every_chain(go, recursion, settings, step, steps):
    algorithm = {"kind": recursion.__name__, "step": step, "start": START, "richardson_romberg": {"levels": 3}}
    graph = {"network.graph": DIRECTED} if recursion in (push_sum, push_diging) else {}
    final = go(QUADRATIC, {"algorithm": algorithm | settings, **graph}).state["final"][:, 0]
    chains = [recursion(steps / divisor, **settings) for divisor in (1, 2, 4)]
    np.testing.assert_allclose(final[:3], chains, rtol=0, atol=1e-12)
    np.testing.assert_allclose(final[3], (8 * chains[2] - 6 * chains[1] + chains[0]) / 3, rtol=0, atol=1e-11)


@pytest.mark.parametrize("kind", ["gradient_tracking", "exact_diffusion", "extra", "push_diging"])
def test_exact_methods_reach_the_optimum(go, kind):
    graph = {"network.graph": DIRECTED} if kind == "push_diging" else {}
    final = go(QUADRATIC, {"algorithm.kind": kind, "rounds": 3000, "algorithm.step": 0.03, **graph}).final["step"][0]
    assert np.abs(final - EXPECTED["optimum"]).max() < 1e-10


def test_dsgd_stops_at_its_fixed_point_and_not_at_the_optimum(go):
    final = go(QUADRATIC, {"rounds": 3000}).final["step"][0]
    np.testing.assert_allclose((np.eye(5) - W) @ final, -0.05 * W @ gradient(final), atol=1e-13)
    assert np.abs(final - EXPECTED["optimum"]).max() > 0.1


def test_choco_without_compression_is_dsgd(go):
    final = go(QUADRATIC, {"algorithm.kind": "choco"}).final["step"][0]
    np.testing.assert_allclose(final, EXPECTED["after_30_rounds/dsgd"], rtol=0, atol=1e-13)


def test_halving_the_step_halves_the_bias_and_quarters_the_extrapolated_bias(go):
    settled = {"rounds": 400_000, "algorithm.richardson_romberg": True, "record.points": 2, "record.tail": 0}
    errors = [
        go(QUADRATIC, settled | {"algorithm.step": step}).metrics.filter(round=400_000)["error"].to_numpy()
        for step in (1e-3, 5e-4)
    ]
    np.testing.assert_allclose(errors[0] / errors[1], [2, 2, 4], rtol=0.02)


def test_one_agent_is_plain_gradient_descent(go, tmp_path):
    np.savez(tmp_path / "one.npz", hessians=HESSIANS[:1], optima=OPTIMA[:1])
    result = go(QUADRATIC, {"network": {}, "problem.path": str(tmp_path / "one.npz")}, group_size=1)
    expected = OPTIMA[0] - np.linalg.matrix_power(np.eye(3) - 0.05 * HESSIANS[0], 30) @ OPTIMA[0]
    np.testing.assert_allclose(result.final["step"][0, 0], expected, atol=1e-14)


def test_local_steps_on_the_complete_graph_are_fedavg(go):
    theta = np.zeros((5, 3))
    for round in range(30):
        theta = theta - 0.05 * gradient(theta)
        theta = np.tile(theta.mean(axis=0), (5, 1)) if round % 4 == 3 else theta
    result = go(QUADRATIC, {"network": {"graph": "complete", "every": 4}})
    np.testing.assert_allclose(result.final["step"][0], theta, atol=1e-14)
    assert result.metrics["messages"][-1] == 7 * 20


def test_extrapolation_is_charged_for_both_chains_and_compression_for_what_it_sends(go):
    def spent(**algorithm):
        metrics = go(QUADRATIC, {"algorithm": {"step": 0.01, **algorithm}}).metrics.filter(round=30)
        return metrics.select("messages", "bytes", "gradients").rows()

    assert spent(richardson_romberg=True) == [(240, 240 * 24, 150)] * 2 + [(480, 480 * 24, 300)]
    assert spent(kind="gradient_tracking") == [(240, 240 * 48, 150)]
    assert spent(kind="push_sum") == [(240, 240 * 32, 150)]
    assert spent(kind="choco", compressor={"kind": "top_k", "k": 1}) == [(240, 240 * 9, 150)]
    assert spent(kind="choco", compressor="sign") == [(240, 240 * 9, 150)]


@pytest.mark.parametrize(
    ("kind", "network", "named"),
    [
        ("extra", {"schedule": "matchings"}, "fixed W"),
        ("choco", {"schedule": {"kind": "dropout", "probability": 0.1}}, "fixed W"),
        ("gradient_tracking", {"faults": {"loss": 0.1}}, "one-way loss"),
        ("push_diging", {"faults": {"loss": 0.1, "delay": 2}}, None),
        ("dsgd", {"schedule": "pairwise"}, None),
    ],
)
def test_a_broken_assumption_still_runs_and_is_named(go, kind, network, named):
    result = go(QUADRATIC, {"algorithm.kind": kind, "network": {"graph": "ring", **network}})
    assert result.status == "finished"
    assert [named in reason for reason in result.manifest["broken_assumptions"]] == ([True] if named else [])


def test_an_explicit_w_implies_its_graph(go):
    result = go(QUADRATIC, {"network": {"weights": {"kind": "matrix", "values": W}}}, group_size=2)
    np.testing.assert_allclose(result.final["step"][0], EXPECTED["after_30_rounds/dsgd"], rtol=0, atol=1e-12)
