"""The counter-based shuffle and dropout masks."""

import numpy as np
import pytest

from xpnet.model.randomness import dropout_mask, grid_bits, shuffle, subkey


def order(rows, epoch, seed=1):
    return shuffle(np, np.arange(rows), rows, grid_bits(rows), subkey(seed, epoch))


def test_every_length_gets_a_permutation():
    for rows in [*range(1, 300), 1023, 1024, 1025, 65_537, 1_000_003]:
        assert np.array_equal(np.sort(order(rows, epoch=rows)), np.arange(rows))


@pytest.mark.parametrize("rows", [2, 3, 7, 16, 37])
def test_each_row_is_about_as_likely_in_each_place(rows):
    epochs = np.arange(400 * rows)[:, None]
    orders = order(rows, epochs)
    counts = np.stack([np.bincount(column, minlength=rows) for column in orders.T])
    assert np.abs(counts - 400).max() < 6 * np.sqrt(400)


@pytest.mark.parametrize("rows", [6400, 64_000])
@pytest.mark.parametrize("labels", ["sorted", "alternating"])
def test_batches_of_an_ordered_table_are_as_mixed_as_by_chance(rows, labels):
    y = np.arange(rows) >= rows / 2 if labels == "sorted" else np.arange(rows) % 2
    shares = np.concatenate([y[order(rows, e)].reshape(-1, 64).mean(axis=1) for e in range(10)])
    assert shares.std() == pytest.approx(0.5 / np.sqrt(64), rel=0.15)


def test_epochs_and_seeds_give_unrelated_orders():
    orders = [order(5000, epoch, seed) for seed in (0, 1) for epoch in (0, 1, 2)]
    assert np.abs(np.corrcoef(orders) - np.eye(6)).max() < 0.06


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_keeps_the_mean_and_is_independent_across_rows_and_neurons(rate):
    mask = dropout_mask(np, np.ones((4000, 50)), np.arange(4000)[:, None], rate, subkey(0, 0))
    assert set(np.unique(mask)) == {0, 1 / (1 - rate)}
    assert np.abs((mask == 0).mean(axis=0) - rate).max() < 0.035
    assert np.abs(np.corrcoef(mask.T) - np.eye(50)).max() < 0.08
    assert abs(np.corrcoef(mask[1:].ravel(), mask[:-1].ravel())[0, 1]) < 0.01
