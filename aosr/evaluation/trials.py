"""One run's training rows, and the fitted things that its methods share."""

import functools
import hashlib
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from aosr import estimator
from aosr.evaluation import matrices, networks
from aosr.evaluation.networks import Activations
from aosr.inputs import conforming
from aosr.notices import messages
from aosr.recipe import fine_tuning, planning

_TRAINING = ("encoder", "encoder_epochs", "label_smoothing", "mirror")
ENCODER_SETTINGS = (*_TRAINING, "encoder_weights")
NO_CALIBRATION: dict[str, Any] = {"known_rejection": None, "calibration_fraction": 0}


def _held_out(plan: planning.Plan, x: Any) -> Any:
  """Returns the plan's calibration rows in the form that they were given."""
  if not isinstance(x, pd.DataFrame):
    return plan.calibration_x
  rest = np.setdiff1d(np.arange(len(x)), plan.positions)
  if plan.copies:  # The rest holds those too.
    coded = conforming.conform(plan.schema, x.iloc[rest])
    place = {row.tobytes(): i for i, row in zip(rest, coded, strict=True)}
    rest = np.array([place[row.tobytes()] for row in plan.calibration_x], int)
  return x.iloc[rest]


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
    plan: What the estimator decides before it trains.
  """

  def __init__(
    self, x: Any, y: Any, seed: int, work_dir: Any = None, **params: Any
  ) -> None:
    x = x if isinstance(x, pd.DataFrame | Activations) else np.asarray(x)
    self._x, self._y = x.features if isinstance(x, Activations) else x, y
    self._params, self._work_dir = params | {"random_state": seed}, work_dir
    self._cache: dict[Any, Any] = {}
    self.plan = plan = self._plan(self._params)
    if plan.schema.kind == "text":
      raise messages.InputError("To compare methods on texts, pass their embeddings.")
    self.x = (
      x.iloc[plan.positions] if isinstance(x, pd.DataFrame) else x[plan.positions]
    )
    self.labels, self.seed, self.classes = plan.job.labels, seed, plan.classes
    self.held_out = _held_out(plan, self._x)
    if isinstance(x, Activations) and x.logits.shape[1:] != self.classes.shape:
      raise messages.InputError(
        f"The logits need a column for each of the {len(self.classes)} classes of "
        f"y_train, in sorted order; their shape is {x.logits.shape}."
      )

  def _once(self, key: Any, compute: Callable[[], Any]) -> Any:
    if key not in self._cache:
      self._cache[key] = compute()
    return self._cache[key]

  def _mapped(self, function: Callable[[Any], Any], x: Any) -> Any:
    """Returns `function(x)`, computed once."""
    # Holding x keeps its id its own.
    return self._once((function, id(x)), lambda: (x, function(x)))[1]

  def _merged(self, own: dict[str, Any]) -> dict[str, Any]:
    """A method that names its own encoder inherits no setting of the run's encoder."""
    given = {name: value for name, value in own.items() if value is not None}
    dropped = ENCODER_SETTINGS if "encoder" in given else ()
    return {k: v for k, v in self._params.items() if k not in dropped} | given

  def _plan(self, params: dict[str, Any]) -> planning.Plan:
    every = estimator.OpenSetClassifier(**params).get_params(deep=False)
    return planning.plan(every, self._x, self._y)

  def _resolved(self, own: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Returns the settings of a fit with an encoder, and that encoder if frozen."""
    if self._x.ndim == 2:
      return {}, None

    def resolve() -> tuple[dict[str, Any], Any]:
      job = self._plan(self._merged(own)).job
      return job.settings.describe(), job.encoder

    return self._once(("settings", repr(own)), resolve)

  def training(self, **own: Any) -> dict[str, Any]:
    """Returns the settings of a fit that trains an image encoder; otherwise nothing."""
    settings, frozen = self._resolved(own)
    return settings if frozen is None else {}

  def _encoder_id(self, own: dict[str, Any]) -> str:
    """Returns text that is equal for settings that give the same encoder."""
    params, settings = self._merged(own), self._resolved(own)[0]
    chosen = [settings.get(name, params.get(name)) for name in ENCODER_SETTINGS]
    given = params.get("encoder")
    return repr([chosen, None if isinstance(given, str) else given])

  def _with_work_dir(self, own: dict[str, Any]) -> dict[str, Any]:
    """Methods with the same encoder settings share a checkpoint, so it trains once."""
    if self._work_dir is None or not self.training(**own):
      return self._merged(own)
    name, encoder = f"seed{self.seed}", self._encoder_id(own)
    if encoder != self._encoder_id({}):
      name += "-" + hashlib.sha256(encoder.encode()).hexdigest()[:8]
    return self._merged(own) | {"work_dir": pathlib.Path(self._work_dir, name)}

  def inputs(self, x: Any, **own: Any) -> Any:
    """Returns what a recipe is given: `x`, or its features under a frozen network."""
    if isinstance(x, Activations):
      return x.features
    frozen = self._resolved(own)[1]
    if frozen is None:
      return x
    encode = self._once(
      ("encode", self._encoder_id(own)),
      lambda: lambda rows: frozen.encode(rows, "Encoding").features,
    )
    return self._mapped(encode, x)

  def fit(self, name: str, parts: dict[str, Any]) -> estimator.OpenSetClassifier:
    """Fits a recipe, once. The estimator takes `inputs(x, **parts)`."""
    own = parts | {"recipe": name}

    def fit() -> estimator.OpenSetClassifier:
      params = self._with_work_dir(own)
      if self._resolved(own)[1] is None:  # It holds out the same rows itself.
        return estimator.OpenSetClassifier(**params).fit(self._x, self._y)
      params = {k: v for k, v in params.items() if k not in ENCODER_SETTINGS}
      model = estimator.OpenSetClassifier(**params | NO_CALIBRATION)
      return model.fit(self.inputs(self.x, **own), self.classes[self.labels])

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
    if own and not self._resolved(own)[0]:
      raise messages.InputError(f"{', '.join(own)} would be ignored: it is for images.")
    if isinstance(x, Activations):
      return x
    key = "network", self._encoder_id(own)
    return self._mapped(self._once(key, functools.partial(self._network, own)), x)

  def _network(self, own: dict[str, Any]) -> networks.Network:
    if self.training(**own):
      job = fine_tuning.with_encoder(self._plan(self._with_work_dir(own)).job)
      return networks.of_encoder(job.encoder)
    mlp = networks.train_mlp(self.columns(self.x, **own), self.labels, self.seed)
    return lambda x: mlp(self.columns(x, **own))
