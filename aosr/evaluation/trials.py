"""One run's training rows, and the fitted things that its methods share."""

import copy
import dataclasses
import functools
import hashlib
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from aosr import estimator, fit, messages
from aosr.detector.calibration import FOLDS
from aosr.evaluation import matrices, networks
from aosr.evaluation.networks import Activations
from aosr.inputs import arguments
from aosr.inputs.dataset import Dataset
from aosr.inputs.splits import Split

_TRAINING = ("encoder", "encoder_epochs", "label_smoothing", "mirror")
ENCODER_SETTINGS = (*_TRAINING, "encoder_weights")
NO_CALIBRATION: dict[str, Any] = {"known_rejection": None, "calibration_fraction": 0}


class Trial:
  """What a method may learn from in one run.

  `compare` fits every method before it shows any of them a test row. A method's `own`
  settings are arguments of `OpenSetClassifier`, and are laid over the run's.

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
    x = x if isinstance(x, pd.DataFrame | Activations) else np.asarray(x)
    self._given, self._y, self.seed = x, y, seed
    self._x = x.features if isinstance(x, Activations) else x
    self._params, self._work_dir = params | {"random_state": seed}, work_dir
    self._shared: dict[Any, Any] = {}  # What holds for any split.
    problem = self._encoding({})
    if problem.kind.texts(problem.rows) is not None:
      raise messages.InputError("To compare methods on texts, pass their embeddings.")
    self.classes, self._labels = problem.classes, problem.data.y
    self._use(fit.split_rows(self._on_features({})))
    if isinstance(x, Activations) and x.logits.shape[1:] != self.classes.shape:
      raise messages.InputError(
        f"The logits need a column for each of the {len(self.classes)} classes of "
        f"y_train, in sorted order; their shape is {x.logits.shape}."
      )

  def _use(self, split: Split) -> None:
    rows = self._given.iloc if isinstance(self._given, pd.DataFrame) else self._given
    self.x, self.held_out = rows[split.train], rows[split.held]
    self.labels, self.held_labels = self._labels[split.train], self._labels[split.held]
    self._split, self._own = split, dict[Any, Any]()

  @functools.cached_property
  def folds(self) -> list["Trial"]:
    """The trials whose held-out rows calibrate: itself, or one without each fold.

    Where the estimator calibrates on folds, every method does so on the same ones.
    """
    split, found = self._split, []
    for fold in range(FOLDS if split.by_folds else 0):
      is_in = split.folds[split.train] == fold
      if is_in[:, 0].any():
        train, held = split.train[~is_in.any(axis=1)], split.train[is_in[:, 0]]
        found.append(copy.copy(self))
        found[-1]._use(
          dataclasses.replace(split, train=train, held=held, by_folds=False)
        )
    return found or [self]

  @property
  def in_blocks(self) -> bool:
    """Whether its folds are in the order of the file."""
    return self._split.in_runs and self._split.by_folds

  def _once(self, key: Any, compute: Callable[[], Any], shared: bool = False) -> Any:
    cache = self._shared if shared else self._own
    if key not in cache:
      cache[key] = compute()
    return cache[key]

  def _mapped(self, function: Callable[[Any], Any], x: Any) -> Any:
    """Returns `function(x)`, computed once."""
    # Holding x keeps its id its own.
    return self._once((function, id(x)), lambda: (x, function(x)), shared=True)[1]

  def _merged(self, own: dict[str, Any]) -> dict[str, Any]:
    """A method that names its own encoder inherits no setting of the run's encoder."""
    given = {name: value for name, value in own.items() if value is not None}
    dropped = ENCODER_SETTINGS if "encoder" in given else ()
    return {k: v for k, v in self._params.items() if k not in dropped} | given

  def _arguments(self, params: dict[str, Any]) -> dict[str, Any]:
    return estimator.OpenSetClassifier(**params).get_params(deep=False)

  def _problem(self, params: dict[str, Any], x: Any = None) -> arguments.Problem:
    data = Dataset(self._x if x is None else x, self._y)
    check = functools.partial(arguments.check, self._arguments(params), data)
    return self._once(("problem", repr(params), id(data.x)), check, shared=True)

  def _encoding(self, own: dict[str, Any]) -> arguments.Problem:
    """Returns a problem with only the encoder's settings, so that it embeds once."""
    params = self._merged(own)
    return self._problem({k: params[k] for k in ENCODER_SETTINGS if k in params})

  def _fit_params(self, own: dict[str, Any]) -> dict[str, Any]:
    """Returns the arguments of a fit. With a frozen encoder, it takes features."""
    params = self._merged(own)
    if self._x.ndim == 2 or self._encoding(own).kind.encoder is None:
      return params
    return {k: v for k, v in params.items() if k not in ENCODER_SETTINGS}

  def _on_features(self, own: dict[str, Any], **more: Any) -> arguments.Problem:
    return self._problem(self._fit_params(own) | more, self.inputs(self._x, **own))

  def training(self, **own: Any) -> dict[str, Any]:
    """Returns the settings of a fit that trains an image encoder; otherwise nothing."""
    if self._x.ndim == 2 or self._encoding(own).kind.encoder:
      return {}
    return self._on_features(own).recipe.sized(len(self.labels)).describe()

  def equal_epochs(self, **own: Any) -> float:
    """Returns the passes over the known images in both stages of the default recipe."""
    default = self.training(**own)
    return default["encoder_epochs"] + default["epochs"]

  def _encoder_id(self, own: dict[str, Any]) -> str:
    """Returns text that is equal for settings that give the same encoder."""
    params, training = self._merged(own), self.training(**own)
    chosen = [training.get(name, params.get(name)) for name in ENCODER_SETTINGS]
    given = params.get("encoder")
    return repr([chosen, None if isinstance(given, str) else given])

  def _work_folder(self, own: dict[str, Any]) -> dict[str, Any]:
    """Methods with the same encoder settings share a checkpoint, so it trains once."""
    if self._work_dir is None or not self.training(**own):
      return {}
    name, encoder = f"seed{self.seed}", self._encoder_id(own)
    if encoder != self._encoder_id({}):
      name += "-" + hashlib.sha256(encoder.encode()).hexdigest()[:8]
    return {"work_dir": pathlib.Path(self._work_dir, name)}

  def inputs(self, x: Any, **own: Any) -> Any:
    """Returns what a recipe is given: `x`, or its features under a frozen network."""
    if isinstance(x, Activations):
      return x.features
    if self._x.ndim == 2 or (problem := self._encoding(own)).kind.encoder is None:
      return x
    if x is self._x:
      return problem.rows
    if x is self.x or x is self.held_out:
      return problem.rows[self._split.train if x is self.x else self._split.held]
    return self._mapped(problem.kind.embed, x)

  def fit(self, name: str, parts: dict[str, Any]) -> estimator.OpenSetClassifier:
    """Fits a recipe, once. The estimator takes `inputs(x, **parts)`."""
    own = parts | {"recipe": name}

    def fitted() -> estimator.OpenSetClassifier:
      problem = self._on_features(own, **self._work_folder(own))
      by_folds = self._split.by_folds and problem.recipe.can_refit
      split = dataclasses.replace(self._split, by_folds=by_folds)
      params = self._arguments(self._fit_params(own))
      return estimator.of(fit.fit_split(problem, params, split))

    return self._once(("fit", repr(self._merged(own))), fitted)

  def columns(self, x: Any, *, gaps: bool = False, **own: Any) -> np.ndarray:
    """Returns a table or features as standardised numbers and one-hot categories."""
    if self.training(**own):
      raise messages.InputError("This method is for tables and features, not images.")
    encode = self._once(
      ("columns", self._encoder_id(own)),
      lambda: matrices.Columns(self.inputs(self.x, **own)),
    )
    return encode(self.inputs(x, **own), gaps=gaps)

  def activations(self, x: Any, **own: Any) -> Activations:
    """Returns what the run's closed-set network makes of `x`, computed once."""
    if own and self._x.ndim == 2:
      raise messages.InputError(f"{', '.join(own)} would be ignored: it is for images.")
    if isinstance(x, Activations):
      return x
    if self.training(**own) and self._merged(own).get("encoder_epochs") is None:
      # The default's own closed-set stage is only a warm-up.
      own["encoder_epochs"] = self.equal_epochs(**own)
    key = "network", self._encoder_id(own)
    return self._mapped(self._once(key, functools.partial(self._network, own)), x)

  def _network(self, own: dict[str, Any]) -> networks.Network:
    if self.training(**own):
      problem = self._on_features(own, **self._work_folder(own))
      return networks.of_encoder(
        problem.kind.fit(fit.job_of(problem, self._split)).encoder
      )
    mlp = networks.train_mlp(self.columns(self.x, **own), self.labels, self.seed)
    return lambda x: mlp(self.columns(x, **own))
