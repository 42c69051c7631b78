import asyncio

import numpy as np
import pytest
from rounds import packed

from gossiplab.agents.streams import Stream
from gossiplab.network.errors import InputError
from gossiplab.network.lanes import Lanes

CHAIN = np.array([[0.6, 0.4, 0, 0], [0.1, 0.5, 0.4, 0], [0, 0.2, 0.7, 0.1], [0.5, 0, 0, 0.5]])
CYCLE = np.roll(np.eye(4), 1, axis=1)
KERNELS = [
    ("iid", np.full((4, 4), 0.25)),
    ({"kind": "sticky", "mixing_time": 5}, 0.8 * np.eye(4) + 0.05),
    ({"kind": "walk", "lazy": 0.4}, 0.4 * np.eye(4) + 0.3 * (CYCLE + CYCLE.T)),
    ({"kind": "markov", "transition": CHAIN}, CHAIN),
    ({"kind": "markov", "transition": [np.full((4, 4), 0.25), CHAIN]}, CHAIN),
]


def rows_seen(stream, rounds, replicates, batch=1, counts=(4, 4)):
    """By the last agent, of the shape (sample, replicate)."""
    stream = Stream.model_validate(({"kind": stream} if isinstance(stream, str) else stream) | {"batch": batch})
    members, bounds = np.arange(len(counts)), np.cumsum([0, *counts])
    picks, seen = np.zeros((1, len(counts), replicates, batch), np.int64), []
    stage = stream.stage(
        Lanes(5, members, np.arange(replicates), 1, False, 1), {"bounds": bounds, **stream.share(members)}, picks
    )
    for round in range(rounds):
        stage(round, 0, len(counts))
        seen.append(picks[0, -1].T - bounds[-2])
    return np.concatenate(seen)


def within_four_errors(observed, expected):
    """`observed` has independent replicates along its first axis."""
    return (np.abs(observed.mean(axis=0) - expected) <= 4 * observed.std(axis=0) / np.sqrt(len(observed))).all()


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(("stream", "kernel"), KERNELS, ids=["iid", "sticky", "walk", "markov", "markov for each"])
def test_occupancy_and_autocorrelation_match_the_kernel_from_the_first_sample(stream, kernel, batch):
    law = np.linalg.matrix_power(kernel, 500)[0]
    seen = np.eye(4)[rows_seen(stream, 60, 2000, batch)]
    assert within_four_errors(seen[0], law) and within_four_errors(seen.mean(axis=0), law)
    for lag in 1, 2, 5:
        joint = np.einsum("tri,trj->rij", seen[:-lag], seen[lag:]) / (len(seen) - lag)
        assert within_four_errors(joint, law[:, None] * np.linalg.matrix_power(kernel, lag))
    if stream != "iid":
        np.testing.assert_allclose(Stream.model_validate(stream).kernel(1, 4), kernel)


def test_shuffled_epochs_are_fresh_uniform_permutations():
    epochs = rows_seen("shuffled", 7, 3000, batch=2, counts=(3, 7)).reshape(2, 7, -1)
    assert (np.sort(epochs, axis=1) == np.arange(7)[:, None]).all()
    assert within_four_errors(np.eye(7)[epochs[1].T], 1 / 7)
    assert within_four_errors((epochs[0] == epochs[1]).mean(axis=0), 1 / 7)


@pytest.mark.parametrize(
    ("stream", "cause"),
    [
        ({"kind": "markov", "transition": np.eye(4)}, "reducible"),
        ({"kind": "markov", "transition": CYCLE}, "period 4"),
        ({"kind": "markov", "transition": CHAIN.T}, "sums to"),
        ({"kind": "markov", "transition": np.full((3, 3), 1 / 3)}, "holds 4 rows"),
        ({"kind": "walk", "lazy": 0.0}, "period 2"),
    ],
)
def test_a_bad_chain_is_refused_with_the_cause(stream, cause):
    with pytest.raises(InputError, match=cause):
        Stream.model_validate(stream).law(np.array([4, 4]))


def test_autoregressive_features_are_stationary_with_geometric_autocorrelation():
    problem = {"kind": "autoregressive", "correlation": 0.7}
    group = packed({"agents": 1, "rounds": 6, "replicates": 4000, "problem": problem, "algorithm": {"step": 0.01}})
    features = []
    for round in range(6):
        asyncio.run(group.advance(round, round + 1))
        features.append(group.snapshot().arrays["features"][0, :, 0].copy())
    for lag in range(6):
        assert within_four_errors(features[0][:, :, None] * features[lag][:, None], 0.7**lag * np.eye(2))
    assert within_four_errors(features[-1] ** 2, 1)
