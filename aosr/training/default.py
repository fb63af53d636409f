"""The default recipe as one pure function."""

import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from aosr import devices, hosts, recipes
from aosr.core import reductions, samplers, solvers, weights
from aosr.detector import terms
from aosr.detector.calibration import FOLDS
from aosr.detector.coding import Coding
from aosr.detector.encoding import Encoding, Outputs
from aosr.detector.references import References
from aosr.detector.scaling import Scaling
from aosr.detector.scoring import Detector, Space
from aosr.detector.whitening import Whitening, one_at_a_time
from aosr.frozen import Frozen
from aosr.training import closed_form, ratios, weighting
from aosr.training import scores as _  # noqa: F401  It makes the parts pytrees.

_MOST_REFERENCES = 4096
_BLOCK_ROWS = 512
_REGULARIZATION = 1e-2


@jax.tree_util.register_dataclass
class DefaultModel(Frozen):
  """What `fit_default` returns.

  Attributes:
    scaling: Of the columns.
    detector: From scaled rows to logits and scores.
    out_of_fold_scores: Each training row's unknown score from a fit without its fold.
  """

  scaling: Scaling
  detector: Detector
  out_of_fold_scores: Any = None

  def _scaled(self, x: jax.Array) -> Encoding:
    columns = self.scaling.columns(x)
    assert self.scaling.whitening is not None
    return Encoding(self.scaling.whitening(columns), columns=columns)

  def _map(self, function: Any, x: ArrayLike) -> Any:
    """Applies a function of the detector and scaled rows, a block of rows at a time."""
    x = reductions.as_float(x)
    chex.assert_shape(x, (None, self.scaling.width))

    def one(row: jax.Array) -> Any:
      return jax.tree.map(
        lambda y: y[0], function(self.detector, self._scaled(row[None]))
      )

    with jax.default_matmul_precision("highest"):
      return jax.lax.map(one, x, batch_size=_BLOCK_ROWS)

  @jax.jit
  def _outputs(self, x: ArrayLike) -> Outputs:
    return self._map(Detector.__call__, x)

  def unknown_score(self, x: ArrayLike) -> jax.Array:
    """Returns `[m]` scores for `[m, d]` rows; higher is more unknown."""
    return self._outputs(x).class_scores.min(axis=1)

  def logits(self, x: ArrayLike) -> jax.Array:
    """Returns `[m, C+1]` logits. The last column is unknown."""
    return self._outputs(x).logits


def _part(models: DefaultModel, index: Any) -> DefaultModel:
  return jax.tree.map(lambda stacked: stacked[index], models)


def _evidence(model: DefaultModel, x: jax.Array) -> terms.Evidence:
  return model._map(lambda detector, rows: detector.evidence(rows)[0], x)


def _nearest(model: DefaultModel, rows: jax.Array) -> jax.Array:
  kept = model.detector.spaces["features"].references
  return reductions.map_blocks(lambda z: kept.to_rows(z).min(axis=1), rows, _BLOCK_ROWS)


def _geometry(
  x: jax.Array, labels: jax.Array, classes: int, whitens: Any
) -> DefaultModel:
  """Fits the scaling, the metric and the references, without the rows labelled -1."""
  units = jnp.arange(len(x))
  scaling = Scaling.of_columns(jnp.where(labels[:, None] >= 0, x, jnp.nan), "robust")
  columns = scaling.columns(x)
  even = Whitening.fit(columns, labels, units)
  coding = Coding.fit(columns, labels, classes)
  projection = closed_form.fit_metric(coding(columns), labels, units, classes, whitens)
  points = {"features": even(columns), "codes": coding(columns) @ projection}
  spaces = {
    name: Space(
      own, References.fit(points[name], labels, classes, closed_form.MEAN_SHARES[name])
    )
    for name, own in (("features", None), ("codes", projection))
  }
  return DefaultModel(scaling.replace(whitening=even), Detector((), spaces, coding))


def _with_kernel(
  model: DefaultModel,
  x: jax.Array,
  labels: jax.Array,
  t: jax.Array,
  mass: Any,
  ridge: Any,
) -> DefaultModel:
  """Solves for the head, given T as columns and each of its rows' mass."""
  coding, space = model.detector.coding, model.detector.spaces["codes"]
  assert coding is not None
  points, auxiliary = (space.points(coding(z)) for z in (model.scaling.columns(x), t))
  classes = len(space.references.means)
  [kernel] = closed_form.fit_kernels(points, labels, classes, auxiliary, mass, [ridge])
  return DefaultModel(model.scaling, model.detector.replace(kernel=kernel))


def _kulsif(known: jax.Array, auxiliary: jax.Array) -> Any:
  return solvers.kulsif(
    known, auxiliary, bandwidth=ratios.BANDWIDTH, regularization=_REGULARIZATION
  )


def _auxiliary(
  key: jax.Array,
  model: DefaultModel,
  x: jax.Array,
  labels: jax.Array,
  usual: jax.Array,
  rule: Any,
) -> tuple[jax.Array, jax.Array]:
  """Draws T, and weights it by `L^-` of KuLSIF along the distance to the references."""
  own = jnp.argsort(labels < 0, stable=True)[jnp.arange(len(x)) % jnp.sum(labels >= 0)]
  t = samplers.mixture_sampler(
    key, model.scaling.columns(x[own]), recipes.KERNEL_AUXILIARY
  )
  assert model.scaling.whitening is not None
  distances = usual, _nearest(model, model.scaling.whitening(t))
  known, auxiliary = (weighting.distance_coordinate(usual, each) for each in distances)
  known = ratios.quantiles(known)
  ratio = one_at_a_time(_kulsif, known, ratios.quantiles(auxiliary))
  chosen = weights.weight_parameters(ratio(known), ratio(auxiliary), **rule)
  return t, weights.unknown_weight(ratio(auxiliary), tau=chosen.tau, beta=chosen.beta)


@functools.partial(jax.jit, static_argnames=("classes", "axis_name"))
@jax.default_matmul_precision("highest")
def _fit(
  own_folds: jax.Array,
  key: jax.Array,
  data: tuple[jax.Array, jax.Array, jax.Array | None],
  numbers: dict[str, Any],
  *,
  classes: int,
  axis_name: str | None = None,
) -> DefaultModel:
  """Fits this device's folds, which share what they find, and then all the rows."""
  (x, labels, folds), keys = data, jax.random.split(jax.random.wrap_key_data(key))
  shuffled = jax.random.permutation(keys[0], len(x))
  by_class = shuffled[jnp.argsort(labels[shuffled], stable=True)]
  dealt = (
    jnp.zeros_like(labels).at[by_class].set(jnp.arange(len(x), dtype=labels.dtype))
  )
  folds = dealt % FOLDS if folds is None else folds
  # References are the first rows of each class, in equal shares and in random order.
  ranks = dealt - jnp.searchsorted(labels[by_class], labels)
  kept = shuffled[
    jnp.sort(jnp.argsort(ranks[shuffled], stable=True)[:_MOST_REFERENCES])
  ]
  rows, all_labels = x[kept], labels[kept]
  is_held = folds[None, :] == own_folds[:, None]
  fold_labels = jnp.where(is_held[:, kept], -1, all_labels[None, :])

  def out_of_fold(values: jax.Array) -> jax.Array:
    mask = is_held.reshape(*is_held.shape, *[1] * (values.ndim - 2))
    return reductions.global_sum(jnp.where(mask, values, 0).sum(axis=0), axis_name)

  # The fit on all rows goes along with the folds, as one more of them.
  every = jnp.concatenate([fold_labels, all_labels[None, :]])
  ridges = jnp.atleast_1d(jnp.asarray(numbers["ridge"], jnp.float32))

  def by_ridge(model: DefaultModel, own: jax.Array) -> jax.Array:
    no_t = jnp.zeros_like(rows[:1]), jnp.zeros(1)
    solve = functools.partial(_with_kernel, model, rows, own, *no_t)
    return jax.lax.map(lambda r: _evidence(solve(r), x).outputs, ridges).swapaxes(0, 1)

  def tried(whitens: jax.Array) -> tuple[DefaultModel, jax.Array]:
    models = jax.vmap(lambda own: _geometry(rows, own, classes, whitens))(every)
    found = out_of_fold(jax.vmap(by_ridge)(_part(models, slice(-1)), fold_labels))
    errors = jax.vmap(closed_form.squared_errors, (1, None))(found, labels)
    return models, errors.sum(axis=1)

  both, errors = jax.lax.map(tried, jnp.arange(2.0))
  whitens, best = jnp.divmod(errors.argmin(), len(ridges))
  models = _part(both, whitens)
  usual = out_of_fold(
    jax.vmap(lambda m: _nearest(m, m._scaled(x).features))(models)[:-1]
  )

  def trained(model: DefaultModel, own: jax.Array) -> DefaultModel:
    rule = {name: numbers[name] for name in ("tau", "beta")}
    t, values = _auxiliary(keys[1], model, rows, own, usual, rule)
    return _with_kernel(
      model, rows, own, t, numbers["mu"] * values / len(t), ridges[best]
    )

  models = jax.vmap(trained)(models, every)
  of_folds, model = _part(models, slice(-1)), _part(models, -1)
  evidence = jax.tree.map(out_of_fold, jax.vmap(_evidence, (0, None))(of_folds, x))
  unfitted = (
    terms.Term.named(*each, terms.KERNEL_SLACK) for each in recipes.KERNEL_TERMS.items()
  )
  chosen = [term.fit(term.least(evidence)) for term in unfitted]
  # Values cannot raise here, so a label or a fold out of range spoils the result.
  is_sound = (labels >= 0) & (labels < classes) & (folds >= 0) & (folds < FOLDS)
  center = jnp.where(is_sound.all(), chosen[0].center, jnp.nan)
  chosen[0] = chosen[0].replace(center=center)
  sharpness = closed_form.sharpness(evidence.outputs, labels)
  detector = model.detector.replace(terms=chosen, sharpness=sharpness)
  return DefaultModel(model.scaling, detector, terms.fuse(chosen, evidence).min(axis=1))


@functools.cache
def _across_devices(classes: int) -> Any:
  return functools.partial(_fit, classes=classes, axis_name=devices.AXIS)


def fit_default(
  key: jax.Array,
  x: ArrayLike,
  labels: ArrayLike,
  num_classes: int,
  folds: ArrayLike | None = None,
  *,
  mu: ArrayLike = 1.0,
  tau: ArrayLike | None = None,
  beta: ArrayLike | None = None,
  ridge: ArrayLike = closed_form.RIDGES,  # type: ignore[assignment]
) -> DefaultModel:
  """Fits the default recipe's closed form, with up to 4,096 rows as its references.

  The folds are vmapped. Called outside any transformation, it also deals them out to
  the local devices.

  Args:
    key: Seeds the order of the rows, the folds and T.
    x: Finite features, `[n, d]`.
    labels: Class indices, `[n]`.
    num_classes: C. It is static.
    folds: Each row's fold, from 0 to 4; by default random ones. For rows in runs, pass
      each class's fifths in the order of the file.
    mu: A factor on the proxy risk's unknown term.
    tau: The threshold in `L^-`; by default as `weight_parameters` has it.
    beta: The offset in `L^-`; likewise.
    ridge: The kernel regression's penalty, or several to choose among out of fold.

  Returns:
    A pytree. Its scores are NaN if a label or a fold is out of range.
  """
  x, labels = reductions.as_float(x), jnp.asarray(labels, jnp.int32)
  chex.assert_rank(x, 2)
  chex.assert_shape(labels, (len(x),))
  if folds is not None:
    folds = jnp.asarray(folds)
    chex.assert_shape(folds, (len(x),))
  numbers = {"mu": mu, "tau": tau, "beta": beta, "ridge": jnp.asarray(ridge)}
  shared = jax.random.key_data(key), (x, labels, folds), numbers
  is_traced = any(isinstance(a, jax.core.Tracer) for a in jax.tree.leaves(shared))
  if is_traced or devices.count() == 1 or hosts.count() > 1:
    return _fit(jnp.arange(FOLDS), *shared, classes=num_classes)
  dealt = devices.split(np.arange(FOLDS + -FOLDS % devices.count()))  # Some are empty.
  fitted = devices.collective(_across_devices(num_classes))(
    dealt, *devices.replicate(shared)
  )
  return jax.tree.map(jnp.asarray, devices.unreplicate(fitted))
