import functools
import gc
import pathlib
import pickle
import re
import socket
import subprocess
import sys
import tempfile

import chex
import jax
import numpy as np
import pytest
from jax import export
from jax.extend import backend
from jax.flatten_util import ravel_pytree

import aosr
from aosr import devices
from aosr.core import cross_validation
from aosr.networks import dinov2, encoders
from aosr.training import steps
from tests import samples
from tests.training import worker

KEY = jax.random.key(0)
X, Y = samples.blobs(32)
X = X.astype(np.float32)


@pytest.mark.parametrize("images", [False, True])
def test_four_devices_give_one_devices_gradients(images, four_devices):
  x, y = samples.stripes(32) if images else (X, Y)
  batch = steps.Batch(
    x[:16] / np.float32(9), y[:16], x[16:] / np.float32(9), np.arange(16.0)
  )

  def gradients(batch, axis_name=None):
    network = (
      aosr.ImageClassifier("tiny", 4, axis_name) if images else aosr.Head(4, (8,))
    )
    objective = aosr.Objective(network, 10, 0.1, feedback_gain=1e-3)
    state = steps.initial_state(KEY, objective, batch.known[:1])
    return steps.gradients(objective, state, batch, axis_name)

  found = jax.pmap(functools.partial(gradients, axis_name="i"), "i")(
    jax.tree.map(devices.split, batch)
  )
  chex.assert_trees_all_close(
    devices.unreplicate(found), jax.jit(gradients)(batch), rtol=1e-3, atol=1e-3
  )


def test_four_devices_give_one_devices_solve_fit_and_predictions(fitted, request):
  x, y = samples.blobs()

  def results():
    ratio = aosr.select_kulsif(KEY, x[:251], 1.5 * x, **worker.SOLVE)
    reopened = pickle.loads(pickle.dumps(fitted))
    refitted = aosr.OpenSetClassifier().fit(x, y)
    return [
      f(x[:301])
      for f in (ratio, reopened.logits, reopened.unknown_score, refitted.logits)
    ]

  one = results()
  request.getfixturevalue("four_devices")
  assert devices.count() == 4
  for a, b, tolerance in zip(one, results(), (2e-3, 1e-5, 1e-5, 2e-3), strict=True):
    np.testing.assert_allclose(a, b, tolerance, tolerance)


def test_batches_that_do_not_fill_the_devices_train_alike(request):
  objective = aosr.Objective(aosr.Head(4, (8,)), 6, 0.1)
  data = aosr.Batches(X, Y, 0, X + 3, np.arange(32.0) / 9, 7, 2)
  expected = aosr.train(objective, data)
  request.getfixturevalue("four_devices")
  chex.assert_trees_all_close(aosr.train(objective, data), expected, atol=1e-4)


def test_a_network_trains_in_bfloat16():
  x, y = samples.stripes(16)
  batch = steps.Batch(x / np.float32(255), y)
  objective = aosr.Objective(aosr.ImageClassifier("tiny", 4), 9, 0.1)
  halved = objective.replace(dtype="bfloat16")
  state = jax.jit(steps.initial_state)(KEY, objective, batch.known)
  step = jax.jit(steps.gradients)
  lines = step.lower(halved, state, batch).as_text().splitlines()
  products = [s for s in lines if re.search("stablehlo.(convolution|dot_general)", s)]
  assert products and all(s.endswith("xbf16>") for s in products)
  found, expected = (ravel_pytree(step(o, state, batch)) for o in (halved, objective))
  assert {x.dtype for x in jax.tree.leaves(step(halved, state, batch))} == {X.dtype}
  assert np.corrcoef(found[0], expected[0])[0, 1] > 0.95


def test_encoders_leave_the_highest_precision_to_distances():
  def text(run):
    return jax.jit(devices._apply).lower(run._fn, X, np.ones(1, bool)).as_text()

  encoder = encoders.in_jax(lambda _, kernel, x: x @ kernel, None, X.T, 4)
  distances = devices.RowMap(jax.tree_util.Partial(lambda k, x: x @ k, X.T), 4)
  assert "[HIGH, HIGH]" in text(encoder) and "[HIGHEST, HIGHEST]" in text(distances)


def test_a_sweep_in_chunks_holds_few_runs_at_once():
  sizes = []

  def square(x):
    record = lambda x: sizes.append(x.size) or x  # noqa: E731
    return jax.pure_callback(record, x, x, vmap_method="broadcast_all") ** 2

  found = aosr.sweep(square, x=np.arange(7.0), chunk_size=3)
  np.testing.assert_array_equal(found, np.arange(7) ** 2)
  assert sorted(sizes) == [1, 3, 3]
  with pytest.raises(ValueError, match="at least 1"):
    aosr.sweep(square, x=np.arange(7.0), chunk_size=0)


def test_a_sweep_compiles_once_and_equals_a_loop(four_devices):
  def fit(key, mu):
    objective = aosr.Objective(aosr.Head(4, (8,)), 20, 0.01, mu=mu)
    return aosr.train_head(key, objective, X, Y, X + 3, np.arange(32.0))

  chex.clear_trace_counter()
  keys, mus = jax.random.split(KEY, 7), np.linspace(0, 1, 7, dtype=np.float32)
  once = chex.assert_max_traces(fit, n=1)
  aosr.sweep(once, key=keys, mu=mus + 1)
  swept = aosr.sweep(once, key=keys, mu=mus)
  looped = jax.tree.map(lambda *x: np.stack(x), *map(fit, keys, mus))
  chex.assert_trees_all_close(swept, looped, atol=1e-4)
  with pytest.raises(ValueError, match="one length"):
    aosr.sweep(fit, key=keys, mu=mus[1:])


def test_a_wide_sweep_equals_a_loop_with_the_optimiser_on(optimized):
  def fit(key, mu):
    objective = aosr.Objective(aosr.Head(3, (32, 32)), 5, 0.01, mu=mu)
    return aosr.train_head(key, objective, X, Y % 2, X + 3, np.arange(32.0))

  keys, mus = jax.random.split(KEY, 32), np.linspace(0.5, 2, 32, dtype=np.float32)
  last = jax.tree.map(lambda x: x[-1], aosr.sweep(fit, key=keys, mu=mus))
  chex.assert_trees_all_close(last, fit(keys[-1], mus[-1]), atol=1e-4)


def test_an_accelerators_batches_fit_its_memory_and_its_input(monkeypatch, rng):
  monkeypatch.setattr(devices, "is_cpu", lambda: False)
  monkeypatch.setattr(devices, "memory", lambda: 16 * 2**30)
  network = aosr.ImageClassifier("resnet18", 3)
  variables = jax.eval_shape(network.init, KEY, np.zeros((1, 8, 8, 3), np.float32))
  zeros = jax.tree.map(lambda v: np.zeros(v.shape, v.dtype), variables)
  run = devices.RowMap(jax.tree_util.Partial(network.apply, zeros), 64)

  def size(count, side):
    return run.batch_size(np.broadcast_to(np.float32(0), (count, side, side, 3)))

  # At 224 pixels, 64 images' first activation takes 0.8 GB.
  assert [size(n, 224) for n in (1, 2, 9, 5000)] == [1, 8, 64, 64]
  assert [size(n, 32) for n in (0, 1, 64, 65)] == [1, 1, 64, 512]
  doubled = devices.RowMap(jax.tree_util.Partial(jax.numpy.multiply, 2), 2)
  for count in (0, 1, 3, 40):
    x = rng.random((count, 3), np.float32)
    np.testing.assert_array_equal(doubled(x), 2 * x)


def test_two_processes_agree_with_one(tmp_path):
  with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    address = f"127.0.0.1:{probe.getsockname()[1]}"
  command = [sys.executable, "-m", worker.__name__, address, tmp_path]
  children = [subprocess.Popen([*command, rank], cwd=samples.ROOT) for rank in "01"]
  try:
    expected = worker.measure(slice(None), slice(None))
    assert [child.wait(300) for child in children] == [0, 0]
  finally:
    for child in children:
      child.kill()
  first, second = (dict(np.load(tmp_path / f"{rank}.npz")) for rank in "01")
  np.testing.assert_equal(first, second)
  np.testing.assert_allclose(first["ratio"], expected["ratio"], atol=2e-3)
  np.testing.assert_allclose(first["gradient"], expected["gradient"], atol=1e-5)
  # Processes split their own rows, so whole fits agree only as two seeds do. For the
  # default that is .966 to .977.
  for scores, least in {"scores": 0.95, "dense scores": 0.98}.items():
    assert np.corrcoef(first[scores], expected[scores])[0, 1] > least
  named = (first["said"] != "unknown") & (expected["said"] != "unknown")
  np.testing.assert_array_equal(first["said"][named], expected["said"][named])
  assert np.mean(first["said"] == expected["said"]) > 0.9
  assert first["calibration_rows"] == 50 + 69  # A fifth of each process's rows.
  assert first["resumed_at"] == 200 and "other settings" in str(first["refusal"])
  np.testing.assert_array_equal(*first["ends"])
  assert first["dealt"].tolist() == [0, 2, 4, 6, 8, 1, 3, 5, 7]
  assert first["kept"].tolist() == list(range(8))
  reopened = aosr.load(tmp_path / "0.aosr").unknown_score(worker.TEST)
  np.testing.assert_allclose(reopened, first["scores"], atol=1e-5)


def _image_step(x):
  objective = aosr.Objective(
    aosr.ImageClassifier("small", 4), 9, 0.1, optimizer=steps.muon
  )
  batch = steps.Batch(x, Y[:2], x, np.ones(2, np.float32))
  return steps.train_step(
    objective, steps.initial_state(KEY, objective, x), batch
  ).variables


def _dinov2(x):
  with tempfile.TemporaryDirectory() as folder:
    samples.write_dinov2(pathlib.Path(folder))
    encoder = aosr.load_pretrained(folder)
  return dinov2.embed(encoder.config, encoder.params, x)[0]


SOLVE = {"bandwidth": 1.0, "regularization": 0.01}
IMAGES = np.zeros((2, 8, 8, 3), np.float32)
# Each stage's input, and whether all its products must be at the highest precision.
STAGES = {
  "exact": (lambda x: aosr.kulsif(x, x + 1, **SOLVE)(x), X, True),
  "iterative": (lambda x: aosr.kulsif(x, x + 1, **SOLVE)(x), np.tile(X, (70, 1)), True),
  "nystrom": (
    lambda x: aosr.nystrom_kulsif(KEY, x, x + 1, rank=8, **SOLVE)(x),
    X,
    True,
  ),
  "search": (
    lambda x: cross_validation.held_out_objective(KEY, x, x, x[0], x[1]),
    X,
    True,
  ),
  "distances": (aosr.choose_references(X, Y, 3), X, True),
  "fusion": (lambda x: aosr.fit_fusion(x, x[:, :3])(x, x[:, :3]), X, False),
  "rule": (
    lambda x: aosr.conformal_p_values(x[0], aosr.weight_parameters(x, x).tau),
    X,
    False,
  ),
  "samplers": (
    lambda x: aosr.mixture_sampler(KEY, x, 8),
    X,
    False,
  ),
  "head": (
    lambda x: aosr.train_head(
      KEY, aosr.Objective(aosr.Head(4), 5, 0.1), x, Y, x, x[:, 0]
    ),
    X,
    False,
  ),
  "image sampler": (lambda x: aosr.image_sampler(KEY, x, 6), IMAGES, False),
  "image step": (_image_step, IMAGES, False),
  "dinov2": (_dinov2, IMAGES, False),
}


@pytest.mark.parametrize("stage", STAGES)
def test_stages_lower_for_accelerators_in_float32(stage):
  fn, x, precise = STAGES[stage]
  text = export.export(jax.jit(fn), platforms=["tpu", "cuda"])(x).mlir_module()
  assert not re.search(r"[<x]f64>", text)
  if precise:
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products and all(
      "precision = [HIGHEST, HIGHEST]" in line for line in products
    )


@pytest.mark.parametrize(
  ("name", "side", "features", "parameters"),
  [
    ("paper_mnist", 28, 500, 817_411),
    ("resnet18", 32, 512, 11_174_475),
    ("vgg", 32, 1024, 7_583_179),
  ],
)
def test_the_papers_encoders_have_their_published_sizes(
  name, side, features, parameters
):
  network, x = (
    aosr.ImageClassifier(name, 11),
    np.zeros((2, side, side, 1 if side == 28 else 3)),
  )
  (_, found, _), variables = jax.eval_shape(
    lambda: network.init_with_output(KEY, x, method="describe")
  )
  assert found.shape == (2, features)
  assert parameters == sum(p.size for p in jax.tree.leaves(variables["params"]))


def test_programs_of_ever_new_shapes_do_not_pile_up_and_the_users_stay(monkeypatch):
  traced = []

  def doubled(x):
    traced.append(x.shape)
    return 2 * x

  users = jax.jit(doubled)
  users(1.0)
  few = functools.lru_cache(4)(devices._program.__wrapped__)
  monkeypatch.setattr(devices, "_program", few)
  live = []
  for size in range(1, 17):
    for _ in range(2):
      assert np.asarray(devices.on_local(doubled)(np.ones((1, size)))).sum() == 2 * size
    gc.collect()
    live.append(len(backend.get_backend().live_executables()))
  assert live[-1] <= live[5]
  assert max(live[-4:]) <= max(live[4:8])
  users(1.0)
  assert len(traced) == 17
