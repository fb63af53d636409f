"""`Fold`: every fitted step on features, for some of the training rows."""

import copy
import functools
from typing import Any, Self

import numpy as np

from aosr import batching, hosts
from aosr.core import samplers
from aosr.detector import references, scoring, whitening
from aosr.detector.coding import Coding
from aosr.detector.encoding import Encoding
from aosr.detector.missing import Imputer
from aosr.detector.references import Averaging, References
from aosr.detector.scaling import Scaling
from aosr.detector.scoring import Detector, Space
from aosr.training import closed_form, heads, jobs, pools, weighting

_SAMPLE = 8192  # Rows that the scaling, the codes and the metric are fitted on.
_MOST_AUXILIARY = 1024  # Of T, in a kernel regression.
_HIDDEN_WIDTH = 16
_MOST_HELD = 2000  # Of one fold.


class Fold:
  """A scaling, a metric and references. It trains a head when it is asked to.

  Attributes:
    job: Its rows, with the kind of input as they have fitted it.
    scaling: Of their features.
    sample: Those that its references are made of, scaled.
    detector: With the references, and so far no head.
    held: The features of the rows that it was fitted `without`.
    new: The same rows, scaled.
    places: Theirs in the job that they were taken from.
  """

  held: jobs.Sample
  new: Encoding
  places: np.ndarray
  _coded_means: tuple[np.ndarray, np.ndarray]

  def __init__(self, job: jobs.Job) -> None:
    kind = job.kind if job.recipe.trains_encoder else job.kind.fit(job)
    wanted = np.zeros(len(job.x), bool)
    wanted[: hosts.share(_SAMPLE)] = wanted[job.chosen(job.labels)] = True
    raw = job.gather(lambda x: Encoding(kind.encode_training(x)), wanted)
    recipe = job.recipe.sized(job.all_rows, raw.rows.features.shape[1])
    self.job = job.replace(kind=kind, recipe=recipe)

    self._rows = min(job.all_rows, _SAMPLE)
    self.scaling = self._centered = self._fit_scaling(raw)
    scaled = raw._replace(rows=self.scaling.scaled(raw.rows))
    self._first = batching.take(scaled, slice(_SAMPLE))
    self.sample = batching.take(scaled, job.chosen(raw.labels))
    means, kept = self._references(self.sample.rows.features, "features")
    self._columns, coding = means(self.sample.rows.columns), None
    self._mean_labels = means.labels
    if recipe.coded:
      coding = Coding.fit(self._first.rows.columns, self._first.labels, job.num_classes)
    self.detector = Detector((), {"features": Space(None, kept)}, coding)
    if (imputer := self.scaling.imputer) is not None:
      donors = np.unique(self._columns[:, : self.scaling.width], axis=0)
      imputer = imputer.replace(donors=donors)
      self.scaling = self.scaling.replace(imputer=imputer)

  @classmethod
  def without(cls, job: jobs.Job, number: int, most: int | None = None) -> Self:
    """Fits on the rows outside one fold, or on about the `most` first of them."""
    is_in = job.folds == number
    train, held = np.flatnonzero(~is_in.any(axis=1)), np.flatnonzero(is_in[:, 0])
    if most is not None:
      of_each_class = np.unique(job.labels[train], return_index=True)[1]
      train = np.union1d(train[of_each_class], train[: hosts.share(most)])
    if not hosts.total(len(held)):  # No row can be spared, so all stand for new ones.
      held = train
    fold = cls(job.take(train))
    fold.places = held[: hosts.share(_MOST_HELD)]
    fold.held = job.gather(fold.job.kind.encode, fold.places)
    fold.new = fold.scaling.scaled(fold.held.rows)
    return fold

  def _references(self, points: np.ndarray, space: str) -> tuple[Averaging, References]:
    """Averages the sample's points with those that are near them in this space."""
    sample, recipe = self.sample, self.job.recipe
    means = Averaging.fit(points, sample.labels, sample.units, recipe.keep_rows)
    share = references.ROW_SHARE if recipe.keep_rows else references.MEAN_SHARE
    if recipe.closed_form or (recipe.fine_tune and space == "codes"):
      share = closed_form.MEAN_SHARES[space]
    return means, References.fit(
      means(points), means.labels, self.job.num_classes, share
    )

  def with_metric(self, whitens: bool = True) -> Self:
    """Returns a copy that has a coded space too, unless the recipe is the paper's."""
    if not (self.job.recipe.coded or self.job.recipe.fine_tune):
      return self
    first, codes, fold = self._first, self.detector.codes, copy.copy(self)
    facts = first.labels, first.units, self.job.num_classes, np.float32(whitens)
    projection = closed_form.fit_metric(codes(first.rows), *facts, self._rows)
    points = codes(self.sample.rows) @ projection
    means, kept = self._references(points, "codes")
    fold._coded_means = means(points), means.labels
    spaces = self.detector.spaces | {"codes": Space(projection, kept)}
    fold.detector = self.detector.replace(spaces=spaces)
    return fold

  def _fit_scaling(self, raw: jobs.Sample) -> Scaling:
    """Returns the scaling for training rows, whose missing values take the centre."""
    (x, *_), labels, units, _ = batching.take(raw, slice(_SAMPLE))
    kind, recipe = self.job.kind, self.job.recipe
    if recipe.fine_tune:
      return Scaling.of_images(
        x, len(kind.encoder.variables["params"]["logits"]["kernel"])
      )
    scaling = Scaling.of_columns(x.astype(float), recipe.scaling)
    even = imputer = None
    # Whitened by overlapping windows, each fold's distances would have their own scale.
    if recipe.scaling == "robust" and kind.window == 1:
      columns = np.nan_to_num(scaling.columns(x))
      even = whitening.Whitening.fit(columns, labels, units, self._rows)
    if kind.keeps_missing:
      flagged = np.flatnonzero(np.isnan(raw.rows.features).any(axis=0))
      imputer = Imputer(np.zeros((1, scaling.width), np.float32), flagged)
    return scaling.replace(imputer=imputer, whitening=even)

  def scale(self, x: Any) -> Encoding:
    """Returns checked inputs that it has not trained on, scaled."""
    return self.scaling.scaled(self.job.kind.encode(x))

  def nearest(self, features: np.ndarray) -> np.ndarray:
    """Returns the log distance from scaled rows to the nearest reference."""
    return self.detector.spaces["features"].references.to_nearest(features)

  def _coded(self, columns: np.ndarray) -> np.ndarray:
    assert self.detector.coding is not None
    return self.detector.spaces["codes"].points(self.detector.coding(columns))

  @functools.cached_property
  def _known(self) -> np.ndarray:
    """What S is, as columns: the references, or for a network this process's rows."""
    if self.job.recipe.closed_form:
      return self._columns
    return self._centered.columns(self.job.kind.encode_training(self.job.x))

  def draw(self, usual: np.ndarray) -> tuple[np.ndarray, weighting.Weights]:
    """Returns T and its weights, given new known rows' `nearest` distances."""
    job, rng = self.job, self.job.rng("sampler")
    count = hosts.share(job.recipe.num_auxiliary)
    z, flags = np.split(self._known, [self.scaling.width], axis=1)
    if job.recipe.sampler == "mixture":  # It runs once, so NumPy beats compiling.
      drawn = samplers.host_mixture(rng, z, count)
    else:
      labels = self._mean_labels if job.recipe.closed_form else job.labels
      drawn = job.draw(job.key("sampler"), z, labels, count)
    auxiliary = np.hstack([drawn, flags[rng.integers(len(z), size=count)]])
    known, scaled = self.scaling.whiten(z), self.scaling.whiten(drawn)
    weights = weighting.weigh(
      job.key("weighting"),
      job.recipe,
      known,
      scaled,
      lambda: (usual, self.nearest(scaled)),
    )
    return auxiliary, weights

  def kernels(self, auxiliary: np.ndarray, masses: np.ndarray, ridges: Any) -> list:
    """Returns a detector with a closed-form head for each ridge. S has a mass of 1."""
    masses = self.job.recipe.mu * masses
    kept = np.flatnonzero(masses)
    if len(kept) > _MOST_AUXILIARY:  # T is in random order but for what has joined it.
      kept = np.random.default_rng(0).choice(kept, _MOST_AUXILIARY, replace=False)
      masses *= masses.sum() / masses[kept].sum()
    # An ONNX graph can hold no empty matrix, so a row of no weight may stay.
    kept = kept if len(kept) else np.arange(1)
    known = *self._coded_means, self.job.num_classes
    found = closed_form.fit_kernels(
      *known, self._coded(auxiliary[kept]), masses[kept], ridges
    )
    return [self.detector.replace(kernel=kernel) for kernel in found]

  def _dense(self, auxiliary: np.ndarray, weights: weighting.Weights) -> Detector:
    job, coding = self.job, self.detector.coding
    inputs = self._known, auxiliary
    if coding is None:
      inputs = self.scaling.whiten(self._known), self.scaling.whiten(auxiliary)
    layers, spaces = heads.train(job, *inputs, weights, coding), self.detector.spaces
    if coding is not None:
      hidden = scoring.dense(layers, coding(self.sample.rows.columns))[1]
      projection = whitening.principal(hidden, _HIDDEN_WIDTH)[1]
      _, kept = self._references(hidden @ projection, "hidden")
      spaces = spaces | {"hidden": Space(projection, kept)}
    return self.detector.replace(layers=layers, spaces=spaces)

  def _unknown_means(self, unknowns: list[Any]) -> np.ndarray:
    """Returns the columns that a model may keep. Known rows can disguise a few."""
    own = hosts.gather(np.concatenate([self.scale(x).columns for x in unknowns]))
    rows = np.concatenate([own, self.sample.rows.columns[:_MOST_AUXILIARY]])
    places, keep_rows = np.arange(len(rows)), self.job.recipe.keep_rows
    means = Averaging.fit(rows, places >= len(own), places, keep_rows)
    return means(rows)[~means.labels]

  def train(
    self,
    auxiliary: Any,
    weights: weighting.Weights,
    ridge: float | None = None,
    pool: pools.Pool | None = None,
  ) -> Detector:
    """Returns the detector with a head, once a pool and unknown rows have joined T."""
    job, detector, kept = self.job, self.detector, None
    if unknowns := pools.sure_unknowns(job, pool):
      means = self._unknown_means(unknowns)
      kept = References.fit(self.scaling.whiten(means), np.zeros(len(means), int), 1, 0)
    if job.recipe.closed_form:
      auxiliary, values = hosts.gather(auxiliary), hosts.gather(weights.values)
      masses = values / len(values)
      if unknowns:  # The model keeps T, so only their means may join it.
        auxiliary = np.concatenate([auxiliary, means])
        as_a_reference = np.full(len(means), 1 / len(self._coded_means[1]))
        masses = np.concatenate([masses, as_a_reference])
      [detector] = self.kernels(auxiliary, masses, [ridge])
    elif not job.recipe.fine_tune:  # That network has its own.
      for x, own in pools.joining(job, pool):
        auxiliary, weights = pools.join(auxiliary, weights, self.scale(x).columns, own)
      detector = self._dense(auxiliary, weights)
    return detector.replace(unknowns=kept)
