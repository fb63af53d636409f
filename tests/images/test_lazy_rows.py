import numpy as np
import pytest

import aosr
from aosr.networks import lazy_rows
from aosr.training import checkpoints


def spooled(x):
  spool = lazy_rows.Spool(x.shape, x.dtype)
  spool[3] = x[3:]
  spool[0] = x[:3]
  return spool.rows()


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
  monkeypatch.setattr(lazy_rows, "_BLOCK_BYTES", 200)


def test_any_chain_of_selections_and_joins_equals_numpys(rng):
  for _ in range(20):
    array = rng.integers(256, size=(40, 3, 2, 1), dtype=np.uint8)
    lazy = spooled(array)
    for kind in rng.integers(4, size=5):
      n = len(array)
      index = [rng.integers(-n, n, 30), rng.random(n) < 0.9, slice(None, 0, -1), ...][
        kind
      ]
      if index is ...:
        lazy, array = (np.concatenate([array[:4], x, x[:0]]) for x in (lazy, array))
      else:
        lazy, array = lazy[index], array[index]
      assert isinstance(lazy, lazy_rows.LazyRows) and lazy.shape == array.shape
    np.testing.assert_array_equal(np.asarray(lazy), array, strict=True)
    np.testing.assert_array_equal(list(lazy), array)
    np.testing.assert_array_equal(lazy[-1], array[-1])
    assert checkpoints.digest(lazy) == checkpoints.digest(array)


def test_streamed_batches_equal_those_of_an_array_from_any_step(rng):
  x, y = rng.random((50, 4, 4, 3), np.float32), np.arange(50)
  noisy = {"transform": lambda x, rng: x + rng.random(), "batch_size": 8}
  lazy = aosr.Batches(spooled(x), y, 0, spooled(-x), y, **noisy)
  whole = aosr.Batches(x, y, 0, -x, y, **noisy)
  for step, found in zip(range(3, 20), lazy.stream(3, 20, 1), strict=True):
    np.testing.assert_array_equal(found.known[0], whole.take(step, 1).known)
    np.testing.assert_array_equal(found.auxiliary[0], whole.take(step, 1).auxiliary)


def test_a_set_that_the_disk_cannot_hold_is_refused():
  with pytest.raises(ValueError, match="Set TMPDIR"):
    lazy_rows.Spool((2**40, 256, 256, 3), np.uint8)
