import numpy as np
import pytest

from gossiplab.agents.compressors import Compressor
from gossiplab.network.lanes import Lanes


def compress(compressor, rows):
    lanes = Lanes(0, np.arange(len(rows)), np.arange(1), 1, False, rows.shape[1])
    messages, total = rows.reshape(lanes.shape).copy(), np.zeros(lanes.shape)
    Compressor.model_validate(compressor).stage(lanes, messages, total)(0, 0, len(rows))
    assert np.array_equal(messages, total)
    return messages.reshape(rows.shape)


@pytest.mark.parametrize(("k", "dimension"), [(1, 11), (3, 11), (10, 11), (11, 11), (1, 4), (3, 4)])
def test_top_k_keeps_the_largest_and_the_earlier_among_equals(k, dimension):
    random = np.random.default_rng(0)
    smooth = random.normal(size=(200, 11)) * 10.0 ** random.integers(-200, 100, (200, 1))
    rows = np.vstack([smooth, random.integers(-2, 3, (300, 11)), np.zeros(11), 10.0 ** -np.arange(0, 220, 20)])
    rows = rows[:, :dimension]
    kept = np.argsort(np.argsort(-np.abs(rows), axis=1, kind="stable"), axis=1) < k
    assert np.array_equal(compress({"kind": "top_k", "k": k}, rows), rows * kept)


def test_random_k_keeps_exactly_k_and_each_equally_often():
    kept = compress({"kind": "random_k", "k": 3}, np.ones((20_000, 11)))
    assert (kept.sum(axis=1) == 3).all()
    assert np.abs(kept.mean(axis=0) - 3 / 11).max() < 4 * np.sqrt(3 / 11 * 8 / 11 / 20_000)


def test_quantisation_is_unbiased_up_to_its_shrinking_and_contracts():
    row = np.random.default_rng(1).normal(size=11)
    sent = compress({"kind": "quantise", "levels": 2}, np.tile(row, (20_000, 1)))
    shrinking = 1 + min(11 / 4, np.sqrt(11) / 2)
    assert (np.abs(sent.mean(axis=0) - row / shrinking) < 4 * sent.std(axis=0) / np.sqrt(20_000)).all()
    assert set(np.round(np.abs(sent) * shrinking * 2 / np.linalg.norm(row), 9).ravel()) <= {0, 1, 2}
    assert ((sent - row) ** 2).sum(axis=1).mean() < (1 - 1 / shrinking) * row @ row
