"""A user's own Flax module as the encoder."""

import functools
import sys

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

import aosr
from aosr import archive, evaluation
from aosr.networks import modules
from aosr.training import loop, steps
from tests import samples

X, Y = samples.stripes()
X_TEST, Y_TEST = samples.stripes(120, seed=1, classes=range(4))
PIXELS, KEY = X[:6] / np.float32(255), jax.random.key(0)


def nnx_module(seed=0, width=16):
  class Modern(nnx.Module):
    def __init__(self):
      rngs = nnx.Rngs(seed)
      self.dense = nnx.Linear(64, width, rngs=rngs)
      self.norm = nnx.BatchNorm(width, momentum=0.5, rngs=rngs)
      self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, x):
      return self.dropout(nnx.relu(self.norm(self.dense(x.reshape(len(x), -1)))))

  return Modern()


def layers(x, training):
  x = nn.BatchNorm(not training)(nn.Dense(8)(x.reshape(len(x), -1)))
  return nn.Dropout(0.5, deterministic=not training)(x)


class Training(nn.Module):
  @nn.compact
  def __call__(self, x, training=True):
    return layers(x, training)


class Deterministic(nn.Module):
  @nn.compact
  def __call__(self, x, *, deterministic):
    return layers(x, not deterministic)


class Running(nn.Module):
  @nn.compact
  def __call__(self, x, use_running_average=False):
    return layers(x, not use_running_average)


class Field(nn.Module):
  widths: list
  training: bool = True

  @nn.compact
  def __call__(self, x):
    return layers(nn.Dense(self.widths[0])(x), self.training)


class AlwaysTraining(nn.Module):
  @nn.compact
  def __call__(self, x):
    return layers(x, True)


class Pair(nn.Module):
  def __call__(self, x):
    return x, x


def started(module):
  network = aosr.ImageClassifier(module, 4)
  return network, modules.start(network, KEY, X.shape[1:])


def test_an_nnx_module_is_trained_saved_and_loaded(tmp_path):
  module, path = nnx_module(), tmp_path / "m.aosr"
  before = np.array(module.dense.kernel[...])
  model = aosr.OpenSetClassifier(encoder=module, **samples.QUICK_IMAGES).fit(X, Y)
  model.save(path)
  saved = archive.read(path, "model")[1]["input"]["encoder"]["variables"]
  assert np.abs(saved["params"]["encoder"]["dense.kernel"] - before).max() > 0.01
  assert np.abs(saved["batch_stats"]["encoder"]["norm.mean"]).mean() > 0.01
  np.testing.assert_array_equal(module.dense.kernel[...], before)
  assert not module.norm.mean[...].any() and not module.dropout.deterministic

  loaded, known = aosr.load(path, encoder=nnx_module(seed=1)), Y_TEST < 3
  np.testing.assert_array_equal(loaded.logits(X_TEST), model.logits(X_TEST))
  assert np.mean(loaded.predict(X_TEST[known]) == Y_TEST[known]) > 0.8
  assert evaluation.auroc(~known, loaded.unknown_score(X_TEST)) > 0.7
  with pytest.raises(ValueError, match="do not match"):
    aosr.load(path, encoder=nnx_module(width=8))


class Twin(nn.Module):
  @nn.compact
  def __call__(self, x, train):
    x = nn.Dense(16, name="dense")(x.reshape(len(x), -1))
    return nn.relu(nn.BatchNorm(not train, momentum=0.5, name="norm")(x))


def test_an_nnx_module_and_its_linen_twin_take_the_same_step():
  modern, twin = nnx_module(), Twin().init(KEY, PIXELS, False)
  modern.dropout.rate, twin["params"]["dense"]["kernel"] = 0, modern.dense.kernel[...]

  def step(module):
    network, variables = started(module)
    state = steps.TrainState(variables, None, jax.random.key_data(KEY), 0, 0)
    objective, batch = aosr.Objective(network, 1, 1), steps.Batch(PIXELS, Y[:6])
    return jax.tree.leaves(jax.jit(steps.gradients)(objective, state, batch))

  for a, b in zip(step(modern), step(Twin().bind(twin)), strict=True):
    np.testing.assert_allclose(a, b, atol=1e-5)


@pytest.mark.parametrize("is_nnx", [False, True])
def test_batch_norm_spans_the_devices(is_nnx):
  module = nnx_module()
  module.dropout.rate = 0
  network, variables = started(module if is_nnx else Twin())
  state = steps.TrainState(variables, None, jax.random.key_data(KEY), 0, 0)
  batch = steps.Batch(X[:8] / np.float32(255), Y[:8])
  step = functools.partial(steps.gradients, aosr.Objective(network, 1, 1), state)
  shards = jax.tree.map(lambda x: x.reshape(4, 2, *x.shape[1:]), batch)
  found = jax.pmap(lambda shard: step(shard, "i"), "i")(shards)
  first = jax.tree.map(lambda x: np.asarray(x)[0], found)
  chex.assert_trees_all_close(first, jax.jit(step)(batch), atol=1e-4)


def test_training_starts_from_the_weights_that_a_module_has(monkeypatch):
  modern = nnx_module(seed=5)
  modern(PIXELS)  # Moves its batch statistics.
  modern.eval()
  variables = samples.Mine().init(jax.random.key(5), PIXELS, False)
  bound = samples.Mine().bind(jax.tree.map(lambda x: x + 0.1, variables))

  def stop(objective, data, variables, **_):
    raise StopIteration(objective.network.apply(variables, PIXELS, method="describe"))

  monkeypatch.setattr(loop, "train", stop)
  for module, expected in ((modern, modern(PIXELS)), (bound, bound(PIXELS, False))):
    with pytest.raises(StopIteration) as stopped:
      aosr.OpenSetClassifier(encoder=module).fit(X, Y)
    np.testing.assert_allclose(stopped.value.value[1], expected, atol=1e-5)


@pytest.mark.parametrize(
  "make", [Training, Deterministic, Running, lambda: Field([2]), nnx_module]
)
def test_batch_norm_and_dropout_follow_any_usual_switch(make):
  network, variables = started(make())
  assert network in {network.clone(): None}
  alone = network.apply(variables, PIXELS[:1])
  np.testing.assert_allclose(alone, network.apply(variables, PIXELS)[:1], atol=1e-5)
  (first, moved), (second, _) = (
    network.apply(variables, PIXELS, True, rngs={"dropout": key}, mutable="batch_stats")
    for key in jax.random.split(KEY)
  )
  assert not np.allclose(first, second)
  statistics = (jax.tree.leaves(v["batch_stats"])[0] for v in (moved, variables))
  assert not np.allclose(*statistics)


def test_what_cannot_work_is_refused_before_training(monkeypatch):
  monkeypatch.setattr(loop, "train", None)
  too_narrow = samples.Mine().bind(samples.Mine().init(KEY, PIXELS[:, :4], False))
  for module, message in (
    (AlwaysTraining(), "AlwaysTraining cannot train and predict"),
    (Pair(), "must return one array"),
    (Pair, r"Pass an instance: Pair\("),
    (too_narrow, r"on images of shape \(8, 8, 1\)"),
  ):
    with pytest.raises(ValueError, match=message):
      aosr.OpenSetClassifier(encoder=module).fit(X, Y)


def test_starting_weights_identify_a_run():
  first, same, other = (modules.Own(nnx_module(seed)).digest() for seed in (0, 0, 1))
  assert first == same != other
  assert modules.Own(samples.Mine()).digest() is None


def test_an_nnx_class_is_refused_too():
  with pytest.raises(ValueError, match=r"Pass an instance: Modern\("):
    aosr.OpenSetClassifier(encoder=type(nnx_module())).fit(X, Y)


def test_a_function_is_no_module_even_where_nnx_cannot_be_imported(monkeypatch):
  monkeypatch.setitem(sys.modules, "flax.nnx", None)
  monkeypatch.delattr("flax.nnx", raising=False)
  assert not modules.is_module(samples.four_pixels)
