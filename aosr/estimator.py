"""`OpenSetClassifier`, the scikit-learn face of the library."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import base
from sklearn.utils import metadata_routing, validation

from aosr.encoders import registry
from aosr.files import atomic
from aosr.images import image_sources
from aosr.inputs import conforming, labels
from aosr.insight import discovering, explaining, false_alerts, monitoring
from aosr.model import answers, promise
from aosr.model.arrays import Outputs
from aosr.model.fitted import Fitted
from aosr.notices import messages, progress
from aosr.parallel import hosts
from aosr.parallel import scoring as on_devices
from aosr.recipe import fitting, holdout, planning
from aosr.recipe.parts import Part
from aosr.storage import models, version2

_NO_X = {"x": metadata_routing.UNUSED}


def _counts(index: np.ndarray, classes: np.ndarray) -> np.ndarray:
  return np.bincount(hosts.gather(index), minlength=len(classes))


class OpenSetClassifier(answers.Answers, base.ClassifierMixin, base.BaseEstimator):
  """A classifier that trains on known classes only, and can answer "unknown".

  A known-class input drawn like the training rows is rejected with probability at most
  `known_rejection`. Each part from `sampler` to `mirror` defaults to None, the recipe's
  value; `docs/api.md` lists those. A part that would be ignored is an error.

  Args:
    known_rejection: The share of known-class inputs that may be called unknown. It can
      be changed after `fit`. None is the paper's argmax rule, with no promise.
    calibration: "overall", or "per_class" to keep the promise within every class.
    calibration_fraction: The share of rows held out to calibrate. By default a tenth,
      up to 2,500 rows; a fifth of small data; more, up to half, if the rate needs it.
    unknown_label: By default -1 for numeric labels and "unknown" for text.
    text: A table's column of free text. It is found by itself if it is the only one.
    recipe: "default", "theory" (the appendix) or "published" (the authors' code).
    sampler: U: a name, or `(key, known, count) -> rows`.
    weighting: A name, or `(key, known, auxiliary) -> weights`.
    risk: "proxy", "auxiliary", or a function called like `proxy_risk`.
    encoder: For images: a name, a Flax module to train, or a frozen function. For
      text: a name, or a folder.
    scaling: "robust" or "standard".
    scoring: "fused" adds distances to the head's opinion; "head" does not. A function
      adds your own term, and a list names the terms one by one.
    num_auxiliary: m, the size of T.
    tau: The threshold in L and `L^-`.
    beta: The offset in L and `L^-`.
    mu: A factor on the proxy risk's unknown term.
    feedback_gain: The authors' beta: it steers mu by the share of rows rejected.
    drop_fraction: The authors' t: the share of isolation-forest weights set to 0.
    head_widths: The head's hidden layers.
    epochs: Passes over the known rows in the open-set stage.
    encoder_epochs: Passes in the closed-set training of an image encoder.
    label_smoothing: The share of each label spread over the classes, in that training
      and in fine-tuning.
    learning_rate: The open-set stage's peak rate.
    batch_size: Known rows in each of its steps.
    max_references: The cap on training rows kept for distances.
    mirror: Whether an image's mirror image is of the same class.
    encoder_weights: A local folder with the pretrained encoder's files.
    work_dir: A folder for checkpoints, from which image training resumes.
    verbose: Whether to show progress bars.
    random_state: The source of all randomness.

  Attributes:
    classes_: The known labels, sorted.
    class_counts_: The number of rows of each that `fit` was given.
    copies_: The number of rows that `fit` left out as copies of others.
    unknown_label_: The label that `predict` gives unknowns.
    settings_: Every part's value, with those that the data chose.
    pool_weights_: Each unlabelled row's weight as an unknown, 0 to 1; None without any.
    pool_unknown_share_: The estimated share of unknowns among them.
    metadata_: A dict of JSON values that is saved with the model, for your own notes.
  """

  # scikit-learn would take `x` for metadata to route, since it is not called `X`.
  __metadata_request__fit = __metadata_request__score = _NO_X
  __metadata_request__predict = __metadata_request__predict_proba = _NO_X

  def __init__(
    self,
    *,
    known_rejection: float | None = 0.05,
    calibration: str = "overall",
    calibration_fraction: float | None = None,
    unknown_label: Any = None,
    text: str | None = None,
    recipe: str = "default",
    sampler: Part | None = None,
    weighting: Part | None = None,
    risk: Part | None = None,
    encoder: Part | None = None,
    scaling: str | None = None,
    scoring: Part | Sequence[Part] | None = None,
    num_auxiliary: int | None = None,
    tau: float | None = None,
    beta: float | None = None,
    mu: float | None = None,
    feedback_gain: float | None = None,
    drop_fraction: float | None = None,
    head_widths: Sequence[int] | None = None,
    epochs: float | None = None,
    encoder_epochs: float | None = None,
    label_smoothing: float | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    max_references: int | None = None,
    mirror: bool | None = None,
    encoder_weights: atomic.Path | None = None,
    work_dir: atomic.Path | None = None,
    verbose: bool = False,
    random_state: int | np.random.RandomState | None = 0,
  ) -> None:
    self.known_rejection = known_rejection
    self.calibration = calibration
    self.calibration_fraction = calibration_fraction
    self.unknown_label = unknown_label
    self.text = text
    self.recipe = recipe
    self.sampler = sampler
    self.weighting = weighting
    self.risk = risk
    self.encoder = encoder
    self.scaling = scaling
    self.scoring = scoring
    self.num_auxiliary = num_auxiliary
    self.tau = tau
    self.beta = beta
    self.mu = mu
    self.feedback_gain = feedback_gain
    self.drop_fraction = drop_fraction
    self.head_widths = head_widths
    self.epochs = epochs
    self.encoder_epochs = encoder_epochs
    self.label_smoothing = label_smoothing
    self.learning_rate = learning_rate
    self.batch_size = batch_size
    self.max_references = max_references
    self.mirror = mirror
    self.encoder_weights = encoder_weights
    self.work_dir = work_dir
    self.verbose = verbose
    self.random_state = random_state

  def fit(
    self,
    x: Any,
    y: Any = None,
    *,
    unlabeled: Any = None,
    groups: Any = None,
    add: Any = None,
  ) -> Self:
    """Trains on most rows, and calibrates on the rest.

    Args:
      x: Features `[n, d]`, a DataFrame, texts, or images `[n, h, w, c]`.
        A TFDS data source of images is streamed, and never held whole.
      y: Labels: numbers or text. A data source has its own.
      unlabeled: Rows like `x` that mix known and unknown classes.
      groups: An id for each row. A group stays on one side of the calibration split.
      add: A pair `(x, y)` of further rows that train but never calibrate, because they
        were not chosen at random.
    """
    params = self.get_params(deep=False)
    plan = planning.plan(params, x, y, unlabeled, groups, add)
    held = plan.calibration_x, plan.calibration_labels, plan.calibration_groups
    promise.check_counts(self._rule(), plan.classes, _counts(held[1], plan.classes))
    promise.check_groups(self._rule(), plan.calibration_groups or 0)
    with progress.shown(self.verbose):
      result = fitting.fit(plan.job)
      calibration = holdout.measure(result.model, *held)
    promise.check_accuracy(calibration)
    settings = {"recipe": self.recipe, "seed": plan.job.seed}
    reports = {
      "settings": settings | result.settings.describe(),
      "metadata": {},
      "class_counts": plan.class_counts,
      "pool_weights": result.pool and result.pool.weights,
      "pool_unknown_share": result.pool and result.pool.unknown_share,
      "copies": plan.copies,
    }
    parts = plan.schema, result.model, calibration, plan.classes, plan.unknown_label
    examples = plan.examples() if result.model.scorer.references else None
    self._adopt(Fitted(params, *parts, examples, reports))
    return self

  def calibrate(self, x: Any, y: Any = None) -> Self:
    """Replaces the calibration rows with known-class rows that it did not train on."""
    validation.check_is_fitted(self)
    x, y = image_sources.labelled(conforming.check(x), y)
    x, y = conforming.conform(self._schema, x), labels.check(y, len(x))
    index = labels.indices(self.classes_, y)
    if (index < 0).any():
      unseen = messages.listed(np.unique(y[index < 0]))
      raise messages.InputError(
        f"Calibration rows must be of known classes, and {unseen} are not."
      )
    counts = _counts(index, self.classes_)
    promise.check_counts(self._rule(), self.classes_, counts)
    promise.check_mix(self._rule(), self.classes_, counts, self.class_counts_)
    with progress.shown(self.verbose):
      self._calibration = holdout.measure(self._model, x, index)
    return self

  def _name_examples(self, names: Sequence[Any]) -> None:
    self._examples = self._examples and self._examples.named(names)

  def _map(self, x: Any, reduce: Callable[[Outputs], tuple]) -> tuple:
    validation.check_is_fitted(self)
    with progress.shown(self.verbose):
      x = conforming.conform(self._schema, x)
      return on_devices.stream(self._model, x, reduce, "Scoring")

  def is_unknown(self, x: Any, *, false_discovery: float | None = None) -> np.ndarray:
    """Returns `p_value <= known_rejection`. It can gate a classifier of your own.

    Args:
      x: The inputs.
      false_discovery: If given, it bounds the expected share of the flagged rows of `x`
        that are known, in place of `known_rejection`.
    """
    if false_discovery is None:
      return super().is_unknown(x)
    return false_alerts.flag(self.p_value(x), false_discovery)

  def explain(self, x: Any) -> pd.DataFrame:
    """Returns why each input has its score.

    Beside best_known, p_value and is_unknown, the columns are: nearest, the position in
    `fit`'s x of the nearest row that the model keeps, or -1; example, that row's name
    or text; columns, up to three of a table's, the most responsible first; and reason,
    their values beside the usual ones.
    """
    return explaining.explain(self._fitted(), x)

  def discover(self, x: Any) -> discovering.Discovery:
    """Groups the rejected inputs into candidate classes."""
    return discovering.discover(self._fitted(), x)

  def monitor(self, x: Any, baseline: Any = None) -> monitoring.State:
    """Tests whether more of `x` is rejected than promised, or than of `baseline`."""
    return monitoring.monitor(self._fitted(), x, baseline)

  def score(self, x: Any, y: Any = None, sample_weight: Any = None) -> float:
    """Returns the accuracy. For a label outside `classes_`, unknown is right."""
    if y is None and image_sources.is_source(x):
      x = image_sources.images(x)
      y = x.labels()
    found = self._decide(x)
    truth = labels.indices(self.classes_, labels.check(y, len(found["p_value"])))
    said = np.where(
      found["is_unknown"], -1, labels.indices(self.classes_, found["best_known"])
    )
    return float(np.average(truth == said, weights=sample_weight))

  def rejection_interval(self, confidence: float = 0.95) -> tuple[float, float]:
    validation.check_is_fitted(self)
    return super().rejection_interval(confidence)

  def _fitted(self) -> Fitted:
    validation.check_is_fitted(self)
    reports = {name: getattr(self, f"{name}_") for name in version2.REPORTS}
    parts = self._schema, self._model, self._calibration
    params = self.get_params(deep=False)
    return Fitted(
      params, *parts, self.classes_, self.unknown_label_, self._examples, reports
    )

  def save(self, path: atomic.Path) -> None:
    """Writes the model to one file, atomically. It holds some scaled training rows."""
    models.save(path, self._fitted())


def load(
  path: atomic.Path, *, encoder: Any = None, scoring: Any = None
) -> OpenSetClassifier:
  """Opens a saved model. No code in the file is run.

  Args:
    path: A file written by `OpenSetClassifier.save`.
    encoder: Your own Flax module or function, if the model was fitted with one.
    scoring: As it was given to the estimator, if it held a term of your own.
  """
  terms = scoring if isinstance(scoring, tuple | list) else [scoring]
  saved = models.load(
    path,
    restore_encoder=lambda state, shape: registry.restore(state, encoder, shape),
    own_terms={messages.described(term): term for term in terms if callable(term)},
  )
  params: dict[str, Any]
  params = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.params.items()}
  own = {"encoder": encoder, "scoring": scoring}
  model = OpenSetClassifier(**params | {k: v for k, v in own.items() if v is not None})
  model._adopt(saved)
  return model
