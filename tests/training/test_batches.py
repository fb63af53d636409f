import chex
import jax
import numpy as np
import pytest

import aosr
from aosr.training import loop


def test_an_epoch_shows_each_row_once_in_a_seeded_order():
  rows = np.arange(640)
  take = [aosr.Batches(rows[:, None], rows, seed).take(0, 10) for seed in (0, 0, 1)]
  assert (
    sorted(take[0].labels[:5].ravel())
    == sorted(take[0].labels[5:].ravel())
    == list(rows)
  )
  np.testing.assert_array_equal(take[0].known[..., 0], take[1].labels)
  assert not np.array_equal(take[0].labels, take[2].labels)
  assert not np.array_equal(take[0].labels[:5], take[0].labels[5:])


def test_drawing_by_weight_keeps_the_weighted_mean():
  auxiliary, weights = np.arange(5.0)[:, None], np.array([0, 3, 0, 1, 0])
  batch = aosr.Batches(auxiliary, weights, 0, auxiliary, weights).take(0, 200)
  assert set(batch.auxiliary.ravel()) == {1, 3}
  np.testing.assert_allclose(
    np.mean(batch.weights * batch.auxiliary[..., 0]), 6 / 5, rtol=0.02
  )


def test_augmentation_shifts_and_mirrors(rng):
  images = np.zeros((600, 28, 30, 1))
  images[:, 10, 10] = 1
  for mirror, columns in (
    (False, range(8, 13)),
    (True, [*range(8, 13), *range(17, 22)]),
  ):
    _, row, column, _ = np.nonzero(loop.augment(images, rng, mirror))
    assert (set(row), set(column)) == (set(range(8, 13)), set(columns))


def test_auxiliary_rows_without_weights_weigh_1(rng):
  x, y = rng.normal(size=(9, 2)).astype(np.float32), np.arange(9) % 2
  objective, key = aosr.Objective(aosr.Head(3, ()), 3, 0.1), jax.random.key(0)
  for run in (
    lambda *t: aosr.Batches(x, y, 0, *t).take(0, 2),
    lambda *t: aosr.train_head(key, objective, x, y, *t),
  ):
    chex.assert_trees_all_equal(run(x[:5] + 4), run(x[:5] + 4, np.ones(5)))
    with pytest.raises((ValueError, AssertionError)):
      run(x[:5], np.ones(4))
