"""One run's training rows, and the fitted things that its methods share."""

import copy
import functools
import hashlib
import pathlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd

from aosr import estimator, fitting, messages, recipes
from aosr.evaluation import networks
from aosr.evaluation.networks import Activations
from aosr.fitted import Fitted
from aosr.inputs import arguments
from aosr.inputs.dataset import Dataset
from aosr.inputs.splits import Split

ENCODER_SETTINGS = (
  *("encoder", "encoder_epochs", "encoder_weights"),
  *("label_smoothing", "mirror"),
)


def check_names(function: str, given: dict[str, Any], allowed: tuple[str, ...]) -> None:
  """Refuses keywords that the function would pass on in vain."""
  if unexpected := given.keys() - set(allowed):
    raise TypeError(f"{function} takes only {allowed}, not {unexpected}.")


def _features(x: Any) -> Any:
  return x.features if isinstance(x, Activations) else x


class Trial:
  """What a method may learn from in one run.

  `compare` fits every method before it shows any of them a test row.

  Attributes:
    x: The training rows, as they were given, without those that calibrate.
    labels: Their class indices.
    seed: The run's seed.
    classes: The labels that the indices stand for.
    held_out: The rows that calibrate: those that the estimator would hold out.
    held_labels: Their class indices.
  """

  def __init__(
    self, x: Any, y: Any, seed: int, work_dir: Any = None, **params: Any
  ) -> None:
    self._given = x if isinstance(x, pd.DataFrame | Activations) else np.asarray(x)
    self._data, self.seed = Dataset(_features(self._given), y), seed
    self._work_dir, self._cache = work_dir, dict[Any, Any]()
    self._params = params
    problem = self._problem()
    if problem.kind.texts(problem.rows) is not None:
      raise messages.InputError("To compare methods on texts, pass their embeddings.")
    self.classes, self._labels = problem.classes, problem.data.y
    if isinstance(x, Activations) and x.logits.shape[1:] != self.classes.shape:
      raise messages.InputError(
        f"The logits need a column for each of the {len(self.classes)} classes of "
        f"y_train, in sorted order; their shape is {x.logits.shape}."
      )
    self._use(fitting.split_rows(problem))

  def _use(self, split: Split) -> Self:
    self.split, parts = split, (split.train, split.held)
    by_position = getattr(self._given, "iloc", self._given)
    self.x, self.held_out = (by_position[rows] for rows in parts)
    self.labels, self.held_labels = (self._labels[rows] for rows in parts)
    return self

  @functools.cached_property
  def folds(self) -> list[Self]:
    """A trial without each fold, where the estimator would calibrate on folds."""
    rows, found = self.split.train, []
    folds = self.split.folds[rows]
    for fold in np.unique(folds[folds[:, 0] >= 0, 0]) if self.split.by_folds else ():
      train, held = rows[(folds != fold).all(axis=1)], rows[folds[:, 0] == fold]
      split = self.split.replace(train=train, held=held, by_folds=False)
      found.append(copy.copy(self)._use(split))
    return found

  def using(self, **params: Any) -> Self:
    """Returns the same rows under further arguments of `OpenSetClassifier`.

    With an encoder of its own, it inherits no setting of the run's encoder.
    """
    own = {name: value for name, value in params.items() if value is not None}
    dropped = ENCODER_SETTINGS if "encoder" in own else ()
    other = copy.copy(self)
    other._params = {k: v for k, v in self._params.items() if k not in dropped} | own
    other._problem()  # It refuses a setting that would be ignored.
    return other

  def _once(self, name: Any, compute: Callable[[], Any], *objects: Any) -> Any:
    """Computes once for that name and those objects, which it holds for their ids."""
    key = repr(name), *map(id, objects)
    if key not in self._cache:
      self._cache[key] = compute(), objects
    return self._cache[key][0]

  def _arguments(self, params: dict[str, Any]) -> dict[str, Any]:
    model = estimator.OpenSetClassifier(random_state=self.seed, **params)
    return model.get_params(deep=False)

  @property
  def _encoder(self) -> dict[str, Any]:
    return {name: self._params.get(name) for name in ENCODER_SETTINGS}

  def _problem(self) -> arguments.Problem:
    """Checks the rows once for each encoder, since a frozen one then embeds them."""
    params = self._arguments(self._params)
    if params["classifier"] is not None:
      return self._once(params, lambda: arguments.check(params, self._data))
    plain = self._arguments(self._encoder)
    problem = self._once(self._encoder, lambda: arguments.check(plain, self._data))
    return problem.replace(recipe=recipes.Recipe.of(params, problem.kind))

  def _resumable(self) -> arguments.Problem:
    """Methods with the same encoder settings share a checkpoint, so it trains once."""
    problem, training = self._problem(), self.training()
    if not (training and self._work_dir):
      return problem
    settings = problem.recipe.encoder, [training.get(k) for k in ENCODER_SETTINGS]
    digest = hashlib.sha256(repr(settings).encode()).hexdigest()[:8]
    folder = pathlib.Path(self._work_dir, f"seed{self.seed}-{digest}")
    recipe = problem.recipe.replace(work_dir=folder)
    return problem.replace(recipe=recipe)

  def training(self) -> dict[str, Any]:
    """Returns the settings of a fit that trains an image encoder; otherwise nothing."""
    recipe = self._problem().recipe
    return recipe.sized(len(self.labels)).describe() if recipe.trains_encoder else {}

  def equal_epochs(self) -> float:
    """Returns the passes over the known images in both stages of the default recipe."""
    return sum(self.training()[name] for name in ("encoder_epochs", "epochs"))

  def fit(self) -> Fitted:
    """Fits the estimator on the trial's rows, once."""
    problem = self._resumable()
    by_folds = self.split.by_folds and problem.recipe.can_refit
    split = self.split.replace(by_folds=by_folds)
    run = functools.partial(
      fitting.fit_split, problem, self._arguments(self._params), split
    )
    return self._once(("fit", self._params), run, self.split)

  def rows(self, x: Any) -> Any:
    """Returns `x` checked, and embedded by any frozen encoder, which sees it once."""
    problem = self._problem()
    if x is self.x or x is self.held_out:
      return problem.rows[self.split.train if x is self.x else self.split.held]
    kind = problem.kind
    return self._once("rows", lambda: kind.embed(kind.check(_features(x))), kind, x)

  def inputs(self, x: Any) -> Any:
    """Returns a table as it is, and images as their frozen encoder's embeddings."""
    if self.training():
      raise messages.InputError("This method is for tables and features, not images.")
    is_table = self._data.x.ndim == 2
    return _features(x) if is_table else self._problem().kind.sketch(self.rows(x))

  def columns(self, x: Any, *, gaps: bool = False) -> np.ndarray:
    """Returns standardised numbers, with NaN if `gaps`, and one-hot categories."""
    encode = self._once(
      ("columns", gaps, self._encoder),
      lambda: networks.fit_columns(self.inputs(self.x), gaps),
      self.split,
    )
    return encode(self.inputs(x))

  def activations(self, x: Any) -> Activations:
    """Returns what the run's closed-set network makes of `x`, computed once."""
    if isinstance(x, Activations):
      return x
    network = self._once(("network", self._encoder), self._network, self.split)
    return self._once("activations", lambda: network(x), network, x)

  def _network(self) -> networks.Network:
    if not self.training():
      mlp = networks.train_mlp(self.columns(self.x), self.labels, self.seed)
      return lambda x: mlp(self.columns(x))
    # The default's own closed-set stage is only a warm-up.
    epochs = self._params.get("encoder_epochs") or self.equal_epochs()
    problem = self.using(encoder_epochs=epochs)._resumable()
    kind = problem.kind.fit(fitting.job_of(problem, self.split))
    return networks.of_encoder(kind.encoder)
