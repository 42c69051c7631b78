"""A user's problem in NumPy: what it is given, what it turns on, and what is refused."""

import numpy as np
import pytest
from scipy import sparse
from support import assert_same_bits

from gossiplab.orchestration import InputError, RunError, check, conformance, resume

DATA = {"kind": "gaussian", "dimension": 3, "rows": 7}
UNEVEN = DATA | {"rows": [7, 3, 9, 3, 5]}
CHAIN = (np.eye(7) + np.triu(np.ones((7, 7))) + np.eye(7, k=-1)).tolist()
CHAIN = [[value / sum(row) for value in row] for row in CHAIN]


def ring(problem, **settings):
    algorithm = {"step": 0.05, "start": {"kind": "gaussian"}, "richardson_romberg": True}
    table = {"agents": 5, "rounds": 30, "replicates": 2, "network": {"graph": "ring"}, "record": {"points": 4}}
    return table | {"problem": problem, "algorithm": algorithm} | settings


class Ridge:
    def __init__(self, l2=0.1):
        self.l2 = l2

    def residuals(self, theta, batch):
        return (batch.features * theta[:, None]).sum(axis=2) - batch.targets

    def gradient(self, theta, batch):
        return (self.residuals(theta, batch)[..., None] * batch.features).mean(axis=1) + self.l2 * theta

    def loss(self, theta, batch):
        return (self.residuals(theta, batch) ** 2).mean(axis=1) / 2 + self.l2 / 2 * (theta**2).sum(axis=1)

    def optimum(self, data):
        weighted = data.features.T * data.weights
        return np.linalg.solve(weighted @ data.features + self.l2 * np.eye(len(weighted)), weighted @ data.targets)


class Noise:
    dimension = 2

    def update(self, theta, batch):
        return np.column_stack([batch.normal(), batch.uniform() - 0.5]) - theta


def assert_close(one, other, columns):
    np.testing.assert_allclose(one.state["final"], other.state["final"], rtol=0, atol=1e-12)
    for column in columns:
        assert other.metrics[column].null_count() == 0
        np.testing.assert_allclose(one.metrics[column], other.metrics[column], rtol=1e-9, err_msg=column)


@pytest.mark.parametrize(
    ("stream", "data"),
    [
        ({"kind": "iid", "batch": 2}, UNEVEN),
        ("full", UNEVEN),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("iid", DATA),
                ({"kind": "shuffled", "batch": 4}, UNEVEN),
                ("sticky", UNEVEN),
                ("walk", UNEVEN),
                ({"kind": "markov", "transition": CHAIN}, DATA),
            ]
        ),
    ],
)
@pytest.mark.parametrize("samples", ["shared", "independent"])
def test_least_squares_by_hand_follows_the_built_in_one(go, stream, data, samples):
    shared, overrides = {"data": data, "stream": stream}, {"algorithm.richardson_romberg": {"samples": samples}}
    own = go(ring({"object": Ridge} | shared), overrides)
    built_in = go(ring({"kind": "least_squares", "l2": 0.1} | shared), overrides)
    assert_close(own, built_in, ["error", "loss", "gradient_norm", "gradients"])
    assert_same_bits(own, go(ring({"object": Ridge} | shared), overrides, group_size=2))


class Softmax:
    task = "classes"

    def dimension(self, features, classes):
        return features * classes

    def scores(self, theta, batch):
        return batch.features @ theta.reshape(len(theta), -1, batch.features.shape[2]).mT

    def gradient(self, theta, batch):
        weights = np.exp(self.scores(theta, batch))
        slopes = weights / weights.sum(axis=2, keepdims=True) - np.eye(weights.shape[2])[batch.targets]
        return (slopes.mT @ batch.features).reshape(theta.shape) / batch.targets.shape[1]

    def loss(self, theta, batch):
        scores = self.scores(theta, batch)
        right = np.take_along_axis(scores, batch.targets[..., None], 2)[..., 0]
        return (np.log(np.exp(scores).sum(axis=2)) - right).mean(axis=1)

    def predict(self, theta, batch):
        return self.scores(theta, batch).argmax(axis=2)


@pytest.mark.parametrize("layout", [np.asarray, pytest.param(sparse.csr_array, marks=pytest.mark.slow)])
def test_held_out_rows_give_the_test_loss_and_accuracy(go, layout):
    random = np.random.default_rng(1)
    features = random.normal(size=(90, 3)) * (random.random((90, 3)) < 0.7)
    data = {"kind": "arrays", "features": layout(features), "targets": random.integers(3, size=90), "held_out": 0.3}
    data["sparse"] = layout is not np.asarray
    own, built_in = go(ring({"object": Softmax(), "data": data})), go(ring({"kind": "softmax", "data": data}))
    assert_close(own, built_in, ["loss", "test_loss", "test_accuracy"])


def test_keyed_noise_has_its_law_and_is_shared_by_the_chains_only(go):
    """Alone and with γ = 1, θ is the round's noise; with γ = 1/2, after one round from 0, half of it."""
    algorithm = {"step": 1.0, "richardson_romberg": True}
    table = ring(Noise(), rounds=2, replicates=4000, algorithm=algorithm, record={"iterates": True})
    iterates = go(table, {"network.every": 10}).state["iterates"]
    first, second = iterates[1, 0], iterates[2, 0]
    np.testing.assert_array_equal(iterates[1, 1], first / 2)
    columns = np.hstack([first.reshape(4000, -1), second.reshape(4000, -1)]) / np.tile([1, 12**-0.5], 10)
    assert np.abs(columns.mean(axis=0)).max() < 4.5 / 4000**0.5
    assert np.abs(np.cov(columns.T) - np.eye(20)).max() < 4.5 * (2 / 4000) ** 0.5


def test_noise_is_the_same_on_any_placement_and_among_any_replicates(go):
    packed = go(ring(Noise))
    assert_same_bits(packed, go(ring(Noise), group_size=1))
    np.testing.assert_array_equal(packed.state["final"], go(ring(Noise, replicates=5)).state["final"][:, :2])
    assert packed.metrics["gradient_norm"].is_null().all()  # it would be that of one noisy draw
    assert packed.metrics["error"].is_null().all()


def test_a_bare_function_is_a_gradient(go):
    def gradient(theta, batch, centre):
        return theta - centre

    problem = {"object": gradient, "dimension": 2, "options": {"centre": np.array([1.0, 2.0])}}
    final = go(ring(problem, algorithm={"step": 0.5})).final["step"]
    np.testing.assert_allclose(final, np.broadcast_to([1 - 0.5**30, 2 - 0.5**29], final.shape), rtol=1e-14)


def test_an_extended_run_has_the_bits_of_a_whole_one(go):
    table = ring({"object": Ridge(0.3), "data": UNEVEN, "stream": "shuffled"}, record={"points": 2, "tail": 0.0})
    extended = resume(go(table, {"rounds": 11}).folder, 30, report=False)
    np.testing.assert_array_equal(extended.state["final"], go(table).state["final"])


def having(**members):
    return type("Mine", (), {"dimension": 3, "gradient": lambda self, theta, batch: theta} | members)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (having(gradient=None), "needs `gradient"),
        (having(dimension=None), "needs `dimension`"),
        (having(gradient=lambda self, theta, batch: theta[0]), r"shape \(3,\); it should be \(\d, 3\)"),
        (having(gradient=lambda self, theta, batch: theta.T), "it should be"),
        (having(gradient=lambda self, theta, batch: None), "array of real numbers"),
        (having(gradient=lambda self, theta, batch: theta - theta.mean()), "depends on the other rows"),
        (having(gradient=lambda self, theta, batch: theta + np.random.randn(*theta.shape)), "two results"),
        (having(loss=lambda self, theta, batch: (theta**2).sum()), "one number for each row"),
        (having(optimum=np.zeros(2)), "`optimum` has the shape"),
        (having(agents=4), "is for 4 agents"),
        ({"object": Ridge, "data": DATA, "options": {"l22": 1}}, "did you mean `l2`"),
        ({"object": Ridge(), "data": DATA, "options": {"l2": 1}}, "already made"),
        ({"object": Noise, "stream": "full"}, "add `data`"),
        ({"kind": "python", "object": "model.py"}, "model.py:Problem"),
        ({"kind": "python", "object": "absent.py:Problem"}, "there is no file"),
    ],
)
def test_a_faulty_problem_is_refused_before_the_run(problem, message):
    with pytest.raises(InputError, match=message):
        check(ring(problem))


class Fragile:
    dimension = 1

    def gradient(self, theta, batch):
        if batch.round == 7 and 3 in batch.agents:
            np.linalg.inv(np.zeros((2, 2)))
        return theta


@pytest.mark.parametrize("placement", [{}, {"group_size": 1}, pytest.param({"workers": 2}, marks=pytest.mark.slow)])
def test_an_error_names_the_agent_and_round_and_shows_only_the_users_frames(go, placement):
    with pytest.raises(RunError) as caught:
        go(ring(Fragile()), **placement)
    assert str(caught.value).endswith(
        "`gradient` failed for agent 3 in round 7:\nTraceback (most recent call last):\n"
        f'  File "{__file__}", line {Fragile.gradient.__code__.co_firstlineno + 2}, in gradient\n'
        "    np.linalg.inv(np.zeros((2, 2)))\nnumpy.linalg.LinAlgError: Singular matrix"
    )


def test_theta_cannot_be_changed_in_place():
    with pytest.raises(RunError, match="read-only"):
        check(ring(having(gradient=lambda self, theta, batch: theta.__imul__(2))))


class Halved(Ridge):
    def loss(self, theta, batch):
        return super().loss(theta, batch) * 1.01


class Summed(Ridge):
    loss = optimum = None

    def gradient(self, theta, batch):
        return super().gradient(theta, batch) * batch.targets.shape[1]


class Misplaced(Ridge):
    def optimum(self, data):
        return super().optimum(data) + 0.01


class LateMemory(Ridge):
    def gradient(self, theta, batch):
        self.calls = getattr(self, "calls", 0) + (batch.round > 0)
        return super().gradient(theta, batch) + 1e-3 * self.calls * (batch.round > 0)


@pytest.mark.parametrize(
    ("problem", "failed"),
    [
        (Ridge, []),
        (Halved, ["gradient"]),
        (Summed, ["batches"]),
        (Misplaced, ["optimum"]),
        (LateMemory, ["a socket for each agent", "resumed"]),
        (having(gradient=lambda self, theta, batch: theta[:, 0]), ["shapes"]),
    ],
)
def test_conformance_finds_each_fault_and_no_other(problem, failed):
    findings = conformance(problem={"object": problem, "data": DATA}, workers=False)
    assert [finding.name for finding in findings if finding.passed is False] == failed
    assert bool(findings) == (not failed)
