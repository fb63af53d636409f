"""One run's training rows, and the fitted things that its methods share."""

import copy
import functools
import hashlib
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from aosr import calibrating, estimator, fitting, messages, planning
from aosr.evaluation import matrices, networks
from aosr.evaluation.networks import Activations
from aosr.inputs.holdout import Split
from aosr.training import fine_tuning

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
    held_units: Those of one unit are related.
  """

  def __init__(
    self, x: Any, y: Any, seed: int, work_dir: Any = None, **params: Any
  ) -> None:
    x = x if isinstance(x, pd.DataFrame | Activations) else np.asarray(x)
    self._given, self._y, self.seed = x, y, seed
    self._x = x.features if isinstance(x, Activations) else x
    self._params, self._work_dir = params | {"random_state": seed}, work_dir
    self._shared: dict[Any, Any] = {}  # What holds for any split.
    plan = self._plan(self._params)
    if plan.schema.kind == "text":
      raise messages.InputError("To compare methods on texts, pass their embeddings.")
    self.classes, self._labels = plan.classes, plan.rows.labels
    self._stages = calibrating.split(self._fitted_plan({}))[0].stages()
    self._use(self._stages[0])
    if isinstance(x, Activations) and x.logits.shape[1:] != self.classes.shape:
      raise messages.InputError(
        f"The logits need a column for each of the {len(self.classes)} classes of "
        f"y_train, in sorted order; their shape is {x.logits.shape}."
      )

  def _use(self, split: Split, first: "Trial | None" = None) -> None:
    rows = self._given.iloc if isinstance(self._given, pd.DataFrame) else self._given
    self.x, self.held_out = rows[split.train], rows[split.held]
    self.labels, self.held_labels = self._labels[split.train], self._labels[split.held]
    self.held_units = split.units[split.held]
    self._split, self._first, self._own = split, first, dict[Any, Any]()

  def last_stage(self) -> "Trial":
    """Returns the trial whose fits are tested: this one, unless rows come in runs.

    Then every method trains again, on the calibration rows too, as the estimator does.
    """
    if len(self._stages) == 1:
      return self
    whole = copy.copy(self)
    whole._use(self._stages[-1], first=self)
    return whole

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

  def _plan(self, params: dict[str, Any], x: Any = None) -> planning.Plan:
    every = estimator.OpenSetClassifier(**params).get_params(deep=False)
    x = self._x if x is None else x
    key = "plan", repr(params), id(x)
    return self._once(key, lambda: planning.plan(every, x, self._y), shared=True)

  def _fitted_plan(self, own: dict[str, Any], **more: Any) -> planning.Plan:
    """Returns the plan of a fit. With a frozen encoder, it is one on the features."""
    params = self._merged(own) | more
    if self._plan(self._merged(own)).encoder is None:
      return self._plan(params)
    params = {k: v for k, v in params.items() if k not in ENCODER_SETTINGS}
    return self._plan(params, self.inputs(self._x, **own))

  def training(self, **own: Any) -> dict[str, Any]:
    """Returns the settings of a fit that trains an image encoder; otherwise nothing."""
    if self._x.ndim == 2 or (plan := self._plan(self._merged(own))).encoder:
      return {}
    return plan.resolved(len(self.labels)).describe()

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
    params = self._merged(own)
    if self._x.ndim == 2 or (frozen := self._plan(params).encoder) is None:
      return x
    encode = self._once(
      ("encode", repr([params.get(name) for name in ENCODER_SETTINGS])),
      lambda: lambda rows: frozen.encode(rows, "Encoding").features,
      shared=True,
    )
    if x is self._x or not (x is self.x or x is self.held_out):
      return self._mapped(encode, x)
    rows = self._split.train if x is self.x else self._split.held
    return self._mapped(encode, self._x)[rows]

  def fit(self, name: str, parts: dict[str, Any]) -> estimator.OpenSetClassifier:
    """Fits a recipe, once. The estimator takes `inputs(x, **parts)`."""
    own = parts | {"recipe": name}

    def fit() -> estimator.OpenSetClassifier:
      plan = self._fitted_plan(own, **self._work_folder(own))
      fitted = fitting.fit_split(plan, self._split)
      if self._first is not None:
        fitted = calibrating.taken_over(self._first.fit(name, parts)._fitted(), fitted)
      return estimator.of(fitted)

    return self._once(("fit", repr(self._merged(own))), fit)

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
      plan = self._fitted_plan(own, **self._work_folder(own))
      job = fine_tuning.with_encoder(fitting.job_of(plan, self._split))
      return networks.of_encoder(job.encoder)
    mlp = networks.train_mlp(self.columns(self.x, **own), self.labels, self.seed)
    return lambda x: mlp(self.columns(x, **own))
