"""`OpenSetClassifier`, the scikit-learn face of the library."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import base
from sklearn.utils import metadata_routing, validation

from aosr import atomic, fitting, predictor, progress
from aosr.detector import promise
from aosr.fitted import Fitted
from aosr.inputs import arguments, columns, image_sources, labels
from aosr.inputs.dataset import Dataset
from aosr.insight import discovering, explaining, monitoring, operating, scanning
from aosr.networks import registry
from aosr.parts import Part
from aosr.storage import models

_NO_X = {"x": metadata_routing.UNUSED}


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class OpenSetClassifier(predictor.Predictor, base.ClassifierMixin, base.BaseEstimator):
  """A classifier that trains on known classes only, and can answer "unknown".

  A known-class input drawn like the training rows is rejected with probability at most
  `known_rejection`. Each part from `sampler` to `mirror` defaults to None, the recipe's
  value; `docs/api.md` lists those. A part that would be ignored is an error.

  Args:
    classifier: Your own, with `classes_` and `predict_proba`. It names the class, and
      its confidence joins the score. It is cloned and trained, unless it is frozen.
    probabilities: In its place, the prefix of a table's columns that hold any model's
      class probabilities.
    known_rejection: The share of known-class inputs that may be called unknown. It can
      be changed after `fit`. None is the paper's argmax rule, with no promise.
    calibration: "overall", or "per_class" to keep the promise within every class.
    calibration_fraction: The share of rows held out to calibrate. By default a tenth,
      up to 2,500 rows, or more if the rate needs it. Small sets and rows in runs hold
      none out, and calibrate on folds.
    independent: Whether rows are independent draws. If not, `fit` looks for copies,
      near copies and runs, and calibrates on rows that are new to the model.
    keep_rows: Whether the model keeps exact training rows, and saves their ids and
      texts. If not, it keeps means of three rows or more.
    unknown_label: By default -1 for numeric labels and "unknown" for text.
    text: A table's column of free text. It is found by itself if it is the only one.
    window: Reads a table as a log in time order, and judges each row by so many rows
      up to it.
    recipe: "default", "theory" (the appendix) or "published" (the authors' code).
    sampler: U: a name, or `(key, known, count) -> rows`.
    weighting: A name, or `(key, known, auxiliary) -> weights`.
    risk: "proxy", "auxiliary", or a function called like `proxy_risk`.
    encoder: For images: a name, a Flax module to train, or a frozen function. For
      text: a name, or a folder. For windows of signals: "signals".
    scaling: "robust" or "standard".
    scoring: "fused" adds distances to the head's opinion; "head" does not. A function
      adds your own term, and a list names the terms one by one.
    num_auxiliary: m, the size of T.
    tau: The threshold in L and `L^-`.
    beta: The offset in L and `L^-`.
    mu: A factor on the proxy risk's unknown term.
    feedback_gain: The authors' beta: it steers mu by the share of rows rejected.
    drop_fraction: The authors' t: the share of isolation-forest weights set to 0.
    head_widths: The hidden layers of a dense head. Setting this, `epochs`,
      `learning_rate` or `batch_size` asks for one, in place of the closed form.
    epochs: Passes over the known rows in the open-set stage.
    encoder_epochs: Passes in the closed-set training of an image encoder, or in
      tuning a text encoder. 0 keeps a text encoder frozen.
    label_smoothing: The share of each label spread over the classes, in that training
      and in fine-tuning.
    learning_rate: The open-set stage's peak rate.
    batch_size: Known rows in each of its steps.
    max_references: The cap on training rows kept for distances.
    mirror: Whether an image's mirror image is of the same class.
    encoder_weights: A local folder with the pretrained encoder's files.
    work_dir: A folder for checkpoints, from which an encoder's training resumes.
    verbose: Whether to show progress bars.
    random_state: The source of all randomness.

  Attributes:
    classes_: The known labels, sorted.
    classifier_: Your own classifier, trained; or None.
    class_counts_: The number of rows of each that `fit` was given.
    copies_: The number of rows that `fit` recognised as copies of others.
    related_: A sentence on the related rows that it found, or None.
    unknown_label_: The label that `predict` gives unknowns.
    settings_: Every part's value, with those that the data chose.
    pool_weights_: Each unlabelled row's weight as an unknown, 0 to 1; None without any.
    pool_unknown_share_: The estimated share of unknowns among them.
    metadata_: A dict of JSON values that is saved with the model, for your own notes.
  """

  # scikit-learn would take `x` for metadata to route, since it is not called `X`.
  __metadata_request__fit = __metadata_request__score = _NO_X
  __metadata_request__predict = __metadata_request__predict_proba = _NO_X
  _in_numpy = False

  classifier: Any = None
  probabilities: str | None = None
  known_rejection: float | None = 0.05
  calibration: str = "overall"
  calibration_fraction: float | None = None
  independent: bool = False
  keep_rows: bool = False
  unknown_label: Any = None
  text: str | None = None
  window: int | None = None
  recipe: str = "default"
  sampler: Part | None = None
  weighting: Part | None = None
  risk: Part | None = None
  encoder: Part | None = None
  scaling: str | None = None
  scoring: Part | Sequence[Part] | None = None
  num_auxiliary: int | None = None
  tau: float | None = None
  beta: float | None = None
  mu: float | None = None
  feedback_gain: float | None = None
  drop_fraction: float | None = None
  head_widths: Sequence[int] | None = None
  epochs: float | None = None
  encoder_epochs: float | None = None
  label_smoothing: float | None = None
  learning_rate: float | None = None
  batch_size: int | None = None
  max_references: int | None = None
  mirror: bool | None = None
  encoder_weights: atomic.Path | None = None
  work_dir: atomic.Path | None = None
  verbose: bool = False
  random_state: int | np.random.RandomState | None = 0

  def fit(
    self,
    x: Any,
    y: Any = None,
    *,
    unlabeled: Any = None,
    unknown: Any = None,
    groups: Any = None,
    add: Any = None,
    held_out: Any = None,
    ids: Any = None,
  ) -> Self:
    """Trains on most rows, and calibrates on the rest.

    Args:
      x: Features `[n, d]`, a DataFrame, a sparse matrix, AnnData, texts, or images.
        A TFDS data source of images is streamed, and never held whole.
      y: Labels: numbers or text. A data source has its own.
      unlabeled: Rows like `x` that mix known and unknown classes.
      unknown: Rows like `x` that are of no class. So are those whose label is
        `unknown_label`. They train, and never calibrate.
      groups: An id for each row. A group stays on one side of the calibration split.
      add: A pair `(x, y)` of further rows that train but never calibrate, because they
        were not chosen at random.
      held_out: `(x, y)` or `(x, y, groups)`: rows to calibrate on. All of `x` trains.
      ids: What `explain` is to call each row, with those of `add`.
    """
    params, data = self.get_params(deep=False), Dataset(x, y, groups, ids)
    with progress.shown(self.verbose):
      problem = arguments.check(params, data, unlabeled, unknown, add, held_out)
      return self._adopt(fitting.fit(problem, params))

  def calibrate(self, x: Any, y: Any = None, *, groups: Any = None) -> Self:
    """Replaces the calibration rows with known-class rows that it did not train on.

    `groups` is as in `fit`. Without it, rows are taken to be as closely related as the
    groups of the last calibration were, if that had any.
    """
    fitted = self._fitted()
    data = arguments.calibration_rows(Dataset(x, y, groups), self.classes_)
    rule, counts = fitted.rule, fitting.counts(data.y, self.classes_)
    promise.check_counts(rule, self.classes_, counts)
    promise.check_mix(rule, self.classes_, counts, self.class_counts_)
    with progress.shown(self.verbose):
      found = fitting.calibrate(fitted, data)
    found = promise.as_related_as(fitted.calibration, found)
    promise.check_resolution(rule, found)
    self._state = self._state.replace(calibration=found)
    return self

  def __sklearn_tags__(self) -> Any:
    tags = super().__sklearn_tags__()
    tags.input_tags.sparse = True
    return tags

  def is_unknown(
    self, x: Any, *, groups: Any = None, false_discovery: float | None = None
  ) -> np.ndarray:
    """Returns `p_value <= known_rejection`. It can gate a classifier of your own.

    Args:
      x: The inputs.
      groups: For a log, each row's recording.
      false_discovery: If given, it bounds the expected share of the flagged rows of `x`
        that are known, in place of `known_rejection`.
    """
    if false_discovery is None:
      return super().is_unknown(x, groups=groups)
    p_values = self.p_value(x, groups=groups)
    return operating.flag(self._fitted(), p_values, false_discovery)

  def explain(self, x: Any, *, groups: Any = None) -> pd.DataFrame:
    """Returns why each input has its score.

    Beside best_known, p_value and is_unknown, the columns are: nearest, the position in
    `fit`'s x of the nearest row that the model keeps, or -1; example, that row's name
    or text; columns, up to three of a table's, the most responsible first; and reason,
    their values beside the usual ones.
    """
    why = explaining.explain(self._batch(x, groups))
    index = columns.index_of(x)
    return why if index is None else why.set_axis(index)

  def discover(self, x: Any, *, groups: Any = None) -> discovering.Discovery:
    """Groups the rejected inputs into candidate classes."""
    return discovering.discover(self._batch(x, groups))

  def monitor(
    self, x: Any, baseline: Any = None, *, groups: Any = None
  ) -> monitoring.State:
    """Tests whether `x` is odder than the calibration rows, or than `baseline`."""
    return monitoring.monitor(self._batch(x, groups), baseline)

  def _batch(self, x: Any, groups: Any) -> scanning.Batch:
    fitted = self._fitted()
    with progress.shown(self.verbose):
      return scanning.Batch.of(fitted, fitted.kind.grouped(x, groups))

  def score(
    self, x: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None
  ) -> float:
    """Returns the accuracy. For a label outside `classes_`, unknown is right."""
    if y is None and image_sources.is_source(x):
      x = image_sources.images(x)
      y = x.labels()
    found = self._decisions(x, groups)
    truth = labels.indices(self.classes_, labels.check(y, len(found.p_value)))
    said = np.where(found.is_unknown, -1, found.best_known)
    return float(np.average(truth == said, weights=sample_weight))

  def _fitted(self) -> Fitted:
    validation.check_is_fitted(self)
    reports = {name: getattr(self, f"{name}_") for name in self._state.reports}
    params = self.get_params(deep=False)
    return self._state.replace(params=params, reports=reports)

  def save(self, path: atomic.Path) -> None:
    """Writes the model to one file, atomically. `docs/format.md` says what it holds."""
    fitted = self._fitted()
    if fitted.examples and not (fitted.holds_rows and self.keep_rows):
      nameless = fitted.examples.replace(names=None)
      fitted = fitted.replace(examples=nameless)
    models.save(path, fitted)


def load(
  path: atomic.Path,
  *,
  encoder: Any = None,
  scoring: Any = None,
  classifier: Any = None,
  probabilities: str | None = None,
) -> OpenSetClassifier:
  """Opens a saved model. No code in the file is run.

  Args:
    path: A file written by `OpenSetClassifier.save`.
    encoder: Your own Flax module or function, if the model was fitted with one.
    scoring: As it was given to the estimator, if it held a term of your own.
    classifier: Your own trained classifier, if the model guards one.
    probabilities: In its place, the prefix of the columns that will hold its answers.
  """
  terms = scoring if isinstance(scoring, tuple | list) else [scoring]
  saved = models.load(
    path,
    restore_encoder=lambda state, shape: registry.restore(state, encoder, shape),
    own_terms=list(filter(callable, terms)),
  )
  saved = models.with_classifier(saved, classifier, probabilities)
  params: dict[str, Any]
  params = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.params.items()}
  own = {"encoder": encoder, "scoring": scoring}
  params |= {name: value for name, value in own.items() if value is not None}
  return OpenSetClassifier(**params)._adopt(saved.replace(params=params))
