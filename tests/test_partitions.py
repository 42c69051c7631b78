"""Dealing, holding out and scaling rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from gossiplab.agents.data import Data
from gossiplab.network.errors import InputError

PARTITIONS = ["iid", "contiguous", {"kind": "dirichlet", "alpha": 0.01}, {"kind": "shards", "per_agent": 1}, "uneven"]


def dealt(rows, agents, seed=0, task="classes", labels=10, **options):
    """Rows whose one feature is their number."""
    numbers = np.arange(rows)
    return Data.model_validate({"features": numbers[:, None], "targets": numbers % labels, **options}).load(
        agents, seed, task
    )


def label_counts(data):
    return np.array([np.bincount(part, minlength=10) for part in np.split(data.targets.astype(int), data.bounds[1:-1])])


@pytest.mark.parametrize("partition", PARTITIONS, ids=str)
@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(agents=st.integers(2, 100), extra=st.integers(0, 300), task=st.sampled_from(["classes", "real"]))
def test_a_partition_is_disjoint_and_complete_and_leaves_nobody_empty(partition, agents, extra, task):
    data = dealt(agents + extra, agents, task=task, partition=partition)
    assert sorted(data.features[:, 0]) == list(range(agents + extra))
    assert np.array_equal(data.targets, data.features[:, 0] % 10)
    assert len(data.bounds) == agents + 1 and np.diff(data.bounds).min() >= 1 and data.bounds[-1] == agents + extra


@pytest.mark.parametrize("partition", PARTITIONS, ids=str)
def test_the_seed_decides_the_partition(partition):
    first, again, other = (dealt(1000, 100, seed, partition=partition).features for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert np.array_equal(first, other) == (partition == "contiguous")


def test_contiguous_keeps_the_order_and_iid_keeps_sizes_level():
    assert dealt(11, 3, partition="contiguous").features[:, 0].tolist() == list(range(11))
    assert dealt(11, 3).bounds.tolist() == [0, 4, 8, 11]


@pytest.mark.parametrize("alpha", [0.3, 5.0])
def test_dirichlet_shares_have_the_variance_of_their_law(alpha):
    agents, partition = 8, {"kind": "dirichlet", "alpha": alpha}
    shares = np.hstack([label_counts(dealt(10_000, agents, seed, partition=partition)) for seed in range(30)]) / 1000
    variances = shares.var(axis=0)
    expected = (agents - 1) / (agents**2 * (agents * alpha + 1))
    assert abs(variances.mean() - expected) < 4 * variances.std() / len(variances) ** 0.5


def test_two_shards_give_an_agent_at_most_two_labels():
    counts = label_counts(dealt(1000, 10, partition="shards"))
    assert (counts > 0).sum(axis=1).max() == 2 and (counts.sum(axis=1) == 100).all()


def test_uneven_sizes_follow_the_given_proportions():
    assert np.diff(dealt(100, 3, partition={"kind": "uneven", "sizes": [7, 1, 2]}).bounds).tolist() == [70, 10, 20]
    with pytest.raises(InputError, match="3 entries for 4 agents"):
        dealt(100, 4, partition={"kind": "uneven", "sizes": [7, 1, 2]})


def test_held_out_rows_are_nobodys_and_do_not_depend_on_the_agents():
    data, other = dealt(200, 4, held_out=0.25), dealt(200, 9, held_out=0.25, partition="shards")
    features, targets = data.held_out
    assert len(features) == 50 and np.array_equal(targets, features[:, 0] % 10)
    assert sorted([*features[:, 0], *data.features[:, 0]]) == list(range(200))
    assert np.array_equal(features, other.held_out[0])


def test_named_agents_each_give_up_the_share_and_keep_a_row():
    data = dealt(31, None, held_out=0.6, agent=["n10"] * 20 + ["n9"] * 10 + ["n1"])
    assert data.names == ["n1", "n9", "n10"] and np.diff(data.bounds).tolist() == [1, 4, 8]


def scaled(features, **options):
    model = {"features": features, "held_out": 0.3, **options}
    return (Data.model_validate(model | {"standardise": flag}).load(3, 0, "binary") for flag in (False, True))


def test_standardising_uses_the_training_rows_only():
    features = np.column_stack([np.random.default_rng(0).gamma(2, size=(50, 3)), np.full(50, 0.1)])
    raw, data = scaled(features, intercept=True)
    mean, deviation = raw.features[:, :3].mean(axis=0), raw.features[:, :3].std(axis=0)
    for before, after in (raw.features, data.features), (raw.held_out[0], data.held_out[0]):
        np.testing.assert_allclose(after[:, :3], (before[:, :3] - mean) / deviation, atol=1e-13)
        assert (after[:, 3:] == [0, 1]).all()


def test_standardising_never_erases_the_users_own_intercept():
    with pytest.raises(InputError, match=r"column 1 is all ones.*`intercept = true`"):
        list(scaled(np.column_stack([np.arange(9), np.ones(9)])))


def test_sparse_data_is_scaled_and_stays_sparse():
    raw, data = scaled(sparse.random_array((60, 40), density=0.05, rng=0))
    deviation = raw.features.toarray().std(axis=0)
    for before, after in (raw.features, data.features), (raw.held_out[0], data.held_out[0]):
        assert isinstance(after, sparse.csr_array) and after.has_canonical_format
        np.testing.assert_allclose(after.toarray(), before.toarray() / np.where(deviation, deviation, 1), rtol=1e-13)


@pytest.mark.parametrize(
    "kind, task, shape, labels",
    [
        ("digits", "classes", (1797, 64), list("0123456789")),
        ("breast_cancer", "binary", (569, 30), ["benign", "malignant"]),
        ("diabetes", "real", (442, 10), None),
    ],
)
def test_the_bundled_sets_load(kind, task, shape, labels):
    data = Data.model_validate(kind).load(5, 0, task)
    assert data.features.shape == shape and data.labels == labels
    assert kind != "breast_cancer" or (data.targets == 1).sum() == 212
