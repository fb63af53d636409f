"""`Fold`: every fitted step on features, for some of the training rows."""

import copy
import dataclasses
import functools
from typing import Any

import numpy as np

from aosr import hosts
from aosr.core import samplers
from aosr.detector import references, scoring, whitening
from aosr.detector.averaging import Averaging
from aosr.detector.coding import Coding
from aosr.detector.encoding import Encoding
from aosr.detector.missing import Imputer
from aosr.detector.model import Model
from aosr.detector.references import References
from aosr.detector.scaling import Scaling
from aosr.detector.scoring import Detector, Space
from aosr.training import closed_form, heads, jobs, pools, weighting

_SAMPLE = 8192  # Rows that the scaling, the codes and the metric are fitted on.
_MOST_AUXILIARY = 1024  # Of T, in a kernel regression.
_HIDDEN_WIDTH = 16


def make_space(
  job: jobs.Job, points: np.ndarray, labels: np.ndarray, space: str = "features"
) -> References:
  """Returns the references of some points, which are means of rows or else rows."""
  share = references.ROW_SHARE if job.recipe.keep_rows else references.MEAN_SHARE
  share = closed_form.MEAN_SHARES[space] if job.recipe.closed_form else share
  return References.fit(points, labels, job.num_classes, share)


def unknown_means(job: jobs.Job, unknown: np.ndarray, known: np.ndarray) -> np.ndarray:
  """Returns what a model may keep of unknown rows. `known` ones can disguise a few."""
  rows = np.concatenate([unknown, known[:_MOST_AUXILIARY]])
  is_known = np.arange(len(rows)) >= len(unknown)
  averaging = Averaging.fit(rows, is_known, np.arange(len(rows)), job.recipe.keep_rows)
  return averaging(rows)[~averaging.labels]


class Fold:
  """A scaling, a metric and references. It trains a head when it is asked to.

  Attributes:
    job: Its rows, with the kind of input as they have fitted it.
    scaling: Of their features.
    sample: Those that its references are made of, scaled.
    detector: With the references, and so far no head.
  """

  _coded_means: tuple[np.ndarray, np.ndarray]

  def __init__(self, job: jobs.Job) -> None:
    kind = job.kind if job.recipe.trains_encoder else job.kind.fit(job)
    wanted = np.zeros(len(job.x), bool)
    wanted[: hosts.share(_SAMPLE)] = wanted[job.chosen(job.labels)] = True
    raw = job.gather(lambda x: Encoding(kind.encode_training(x)), wanted)
    recipe = job.recipe.sized(job.all_rows, raw.rows.features.shape[1])
    self.job = dataclasses.replace(job, kind=kind, recipe=recipe)

    self.scaling = self._centered = self._fit_scaling(raw)
    scaled = dataclasses.replace(
      raw, rows=Model(self.scaling, Detector()).scale(raw.rows)
    )
    self._first, self.sample = (
      scaled.take(slice(_SAMPLE)),
      scaled.take(job.chosen(raw.labels)),
    )
    means, kept = self._references(self.sample.rows.features, "features")
    self._columns, coding = means(self.sample.rows.columns), None
    self._mean_labels = means.labels
    if recipe.coded:
      coding = Coding.fit(self._first.rows.columns, self._first.labels, job.num_classes)
    self.detector = Detector((), {"features": Space(None, kept)}, coding)
    if (imputer := self.scaling.imputer) is not None:
      donors = np.unique(self._columns[:, : self.scaling.width], axis=0)
      imputer = dataclasses.replace(imputer, donors=donors)
      self.scaling = dataclasses.replace(self.scaling, imputer=imputer)

  def _references(self, points: np.ndarray, space: str) -> tuple[Averaging, References]:
    """Averages the sample's points with those that are near them in this space."""
    sample, keep_rows = self.sample, self.job.recipe.keep_rows
    means = Averaging.fit(points, sample.labels, sample.units, keep_rows)
    return means, make_space(self.job, means(points), means.labels, space)

  def with_metric(self, whitens: bool) -> "Fold":
    """Returns a copy that has a coded space too, if the recipe has codes."""
    if (coding := self.detector.coding) is None:
      return self
    first, fold = self._first, copy.copy(self)
    facts = first.labels, first.units, self.job.num_classes, np.float32(whitens)
    projection = closed_form.fit_metric(coding(first.rows.columns), *facts)
    points = coding(self.sample.rows.columns) @ projection
    means, kept = self._references(points, "codes")
    fold._coded_means = means(points), means.labels
    spaces = self.detector.spaces | {"codes": Space(projection, kept)}
    fold.detector = dataclasses.replace(self.detector, spaces=spaces)
    return fold

  def _fit_scaling(self, raw: jobs.Sample) -> Scaling:
    """Returns the scaling for training rows, whose missing values take the centre."""
    some, method = raw.take(slice(_SAMPLE)), self.job.recipe.scaling
    scaling = Scaling.of_columns(some.rows.features.astype(float), method)
    even = imputer = None
    # Whitened by overlapping windows, each fold's distances would have their own scale.
    if method == "robust" and self.job.kind.window == 1:
      columns = np.nan_to_num(scaling.columns(some.rows.features))
      even = whitening.Whitening.fit(columns, some.labels, some.units)
    if self.job.kind.takes_missing:
      flagged = np.flatnonzero(np.isnan(raw.rows.features).any(axis=0))
      imputer = Imputer(np.zeros((1, scaling.width), np.float32), flagged)
    return dataclasses.replace(scaling, imputer=imputer, whitening=even)

  def scale(self, x: Any) -> Encoding:
    """Returns checked inputs that it has not trained on, scaled."""
    return Model(self.scaling, self.detector).scale(self.job.kind.encode(x))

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
    return [dataclasses.replace(self.detector, kernel=kernel) for kernel in found]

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
    return dataclasses.replace(self.detector, layers=layers, spaces=spaces)

  def train(
    self,
    auxiliary: np.ndarray,
    weights: weighting.Weights,
    ridge: float,
    pool: pools.Pool | None = None,
    unknowns: list[Any] | None = None,
  ) -> Detector:
    """Returns the detector with a head, once a pool and unknown rows have joined T."""
    job, kept = self.job, None
    if unknowns:
      rows = hosts.gather(np.concatenate([self.scale(x).columns for x in unknowns]))
      means = unknown_means(job, rows, self.sample.rows.columns)
      kept = References.fit(self.scaling.whiten(means), np.zeros(len(means), int), 1, 0)
    if job.recipe.closed_form:
      auxiliary, values = hosts.gather(auxiliary), hosts.gather(weights.values)
      masses = values / len(values)
      if unknowns:  # The model keeps T, so only their means may join it.
        auxiliary = np.concatenate([auxiliary, means])
        as_a_reference = np.full(len(means), 1 / len(self._coded_means[1]))
        masses = np.concatenate([masses, as_a_reference])
      [detector] = self.kernels(auxiliary, masses, [ridge])
    else:
      for x, own in pools.joining(job, pool):
        auxiliary, weights = pools.join(auxiliary, weights, self.scale(x).columns, own)
      detector = self._dense(auxiliary, weights)
    return dataclasses.replace(detector, unknowns=kept)
