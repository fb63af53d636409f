"""`OpenSetClassifier`, the scikit-learn face of the library."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn import base
from sklearn.utils import validation

from aosr.encoders import registry
from aosr.inputs import labels, schemas
from aosr.model import promise
from aosr.model.arrays import Outputs
from aosr.model.calibration import Decisions, Rule
from aosr.model.fitted import Fitted
from aosr.notices import messages, progress
from aosr.parallel import hosts
from aosr.parallel import scoring as on_devices
from aosr.recipe import fitting, holdout, planning
from aosr.recipe.parts import Part
from aosr.storage import atomic, models, version2


def _counts(index: np.ndarray, classes: np.ndarray) -> np.ndarray:
  return np.bincount(hosts.gather(index), minlength=len(classes))


class OpenSetClassifier(base.ClassifierMixin, base.BaseEstimator):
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
    self, x: Any, y: Any, *, unlabeled: Any = None, groups: Any = None, add: Any = None
  ) -> Self:
    """Trains on most rows, and calibrates on the rest.

    Args:
      x: Features `[n, d]`, a DataFrame, texts, or images `[n, h, w, c]`.
      y: Labels: numbers or text.
      unlabeled: Rows like `x` that mix known and unknown classes.
      groups: An id for each row. A group stays on one side of the calibration split.
      add: A pair `(x, y)` of further rows that train but never calibrate, because they
        were not chosen at random.
    """
    plan = planning.plan(self.get_params(deep=False), x, y, unlabeled, groups, add)
    held = plan.calibration_x, plan.calibration_labels, plan.calibration_groups
    promise.check_counts(self._rule(), plan.classes, _counts(held[1], plan.classes))
    promise.check_groups(self._rule(), plan.calibration_groups or 0)
    with progress.shown(self.verbose):
      result = fitting.fit(plan.job)
      calibration = holdout.measure(result.model, *held)
    promise.check_accuracy(calibration)
    self._schema, self._model = plan.schema, result.model
    self._calibration, self.copies_ = calibration, plan.copies
    self._examples = plan.examples() if result.model.scorer.references else None
    self.classes_, self.class_counts_ = plan.classes, plan.class_counts
    self.unknown_label_ = plan.unknown_label
    self.settings_ = {"recipe": self.recipe, "seed": plan.job.seed}
    self.settings_ |= result.settings.describe()
    self.pool_weights_ = result.pool and result.pool.weights
    self.pool_unknown_share_ = result.pool and result.pool.unknown_share
    self.metadata_: dict[str, Any] = {}
    return self

  def calibrate(self, x: Any, y: Any) -> Self:
    """Replaces the calibration rows with known-class rows that it did not train on."""
    validation.check_is_fitted(self)
    x = schemas.conform(self._schema, schemas.check(x))
    y = labels.check(y, len(x))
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

  def _rule(self) -> Rule:
    return Rule.of(self.known_rejection, self.calibration)

  def _map(self, x: Any, reduce: Callable[[Outputs], Any]) -> Any:
    validation.check_is_fitted(self)
    with progress.shown(self.verbose):
      x = schemas.conform(self._schema, x)
      return on_devices.stream(self._model, x, reduce, "Scoring")

  def _decisions(self, x: Any) -> Decisions:
    rule = self._rule()
    return self._map(x, lambda outputs: self._calibration.decide(outputs, rule))

  def _decide(self, x: Any) -> dict[str, np.ndarray]:
    validation.check_is_fitted(self)
    promise.check_counts(self._rule(), self.classes_, self.calibration_counts_)
    best, score, p_value, rejected = self._decisions(x)
    choices = labels.with_unknown(self.classes_, self.unknown_label_)
    return {
      "prediction": choices[np.where(rejected, -1, best)],
      "best_known": self.classes_[best],
      "unknown_score": score,
      "p_value": p_value,
      "is_unknown": rejected,
    }

  def predict(self, x: Any) -> np.ndarray:
    """Returns a label of `classes_`, or `unknown_label_` where `is_unknown`."""
    return self._decide(x)["prediction"]

  def is_unknown(self, x: Any) -> np.ndarray:
    """Returns `p_value <= known_rejection`. It can gate a classifier of your own."""
    return self._decide(x)["is_unknown"]

  def predict_frame(self, x: Any) -> pd.DataFrame:
    """Returns prediction, best_known, unknown_score, p_value and is_unknown at once."""
    return pd.DataFrame(
      self._decide(x), index=x.index if isinstance(x, pd.DataFrame) else None
    )

  def p_value(self, x: Any) -> np.ndarray:
    """Returns conformal p-values: small for inputs unlike the calibration rows."""
    return self._decisions(x).p_value

  def unknown_score(self, x: Any) -> np.ndarray:
    """Returns one score for each input; higher is more unknown."""
    return self._decisions(x).unknown_score

  def predict_proba(self, x: Any) -> np.ndarray:
    """Returns `[n, C]` probabilities of `classes_`, given that the input is known."""
    return self._map(
      x, lambda out: special.softmax(out.logits[:, :-1].astype(float), 1)
    )

  def logits(self, x: Any) -> np.ndarray:
    """Returns `[n, C+1]` logits. The last column is unknown."""
    return self._map(x, lambda outputs: outputs.logits)

  def score(self, x: Any, y: Any, sample_weight: Any = None) -> float:
    """Returns the accuracy. For a label outside `classes_`, unknown is right."""
    found = self._decide(x)
    truth = labels.indices(self.classes_, labels.check(y, len(found["p_value"])))
    said = np.where(
      found["is_unknown"], -1, labels.indices(self.classes_, found["best_known"])
    )
    return float(np.average(truth == said, weights=sample_weight))

  def rejection_interval(self, confidence: float = 0.95) -> tuple[float, float]:
    """Returns the interval in which this model's own rejection rate lies.

    The promise holds on average over calibration sets; one model's rate scatters
    around it. The interval takes calibration rows, or their groups, to be independent.
    Ties lower the rate. Per class, it is the widest of the intervals, and starts at 0.
    """
    validation.check_is_fitted(self)
    return promise.interval(self._rule(), self._calibration, confidence)

  @property
  def calibration_counts_(self) -> np.ndarray:
    """The number of calibration rows of each class."""
    return self._calibration.counts

  @property
  def held_out_accuracy_(self) -> float | None:
    """Closed-set accuracy on the calibration rows; None if there are none."""
    return self._calibration.accuracy

  @property
  def input_shape_(self) -> tuple[int, ...]:
    """The shape of one training input: `(d,)` or `(h, w, c)`."""
    return self._schema.shape

  @property
  def n_features_in_(self) -> int:
    """The number of columns, or of values in an image."""
    return int(np.prod(self.input_shape_))

  @property
  def feature_names_in_(self) -> np.ndarray:
    """The column names, if it was fitted on a DataFrame."""
    if self._schema.names is None:
      raise AttributeError(
        "feature_names_in_: the model was not fitted on a DataFrame."
      )
    return np.array(self._schema.names, object)

  @property
  def categories_(self) -> dict[str, list[str]]:
    """The values, in lower case, of each DataFrame column read as categories."""
    return {c.name: c.categories for c in self._schema.columns or () if c.categories}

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
  model._schema, model._model = saved.schema, saved.model
  model._calibration, model._examples = saved.calibration, saved.examples
  model.classes_, model.unknown_label_ = saved.classes, saved.unknown_label
  for name, value in saved.reports.items():
    setattr(model, f"{name}_", value)
  return model
