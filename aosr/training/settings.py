"""Every setting of a fit, resolved once from the recipe, the user and the data."""

import dataclasses
from typing import Any

import numpy as np

from aosr import messages
from aosr.detector import references, terms
from aosr.inputs.schema import Schema
from aosr.networks import registry
from aosr.training import image_defaults, parts, released
from aosr.training.parts import Part

TEXT_ENCODER = "minilm"
ENCODER_BATCH = 128
ENCODER_RATE = 0.03
_DROP_FRACTION = 0.1
# The fused score's terms, with their weights.
_CODED_TERMS = {
  "head": 1.0,
  "distance": 2.0,
  "coded_distance": 1.0,
  "hidden_distance": 1.5,
}
# A head learns its few runs by heart, so on new ones it says less than distances do.
_RUN_TERMS = {
  "head": 0.1,
  "distance": 2.0,
  "coded_distance": 1.5,
  "hidden_distance": 1.0,
}
# Cut to the known classes' words, a new text is near 0, and so near to every class.
_WORD_TERMS, _WORDY_BELOW = {"head": 3.0, "distance": 0.5, "hidden_distance": 2.0}, 0.05
_IMAGE_TERMS = {"head": 1.0, "logit_margin": 0.5, "distance": 1.5}
# Among images that look alike, distance says little, so it counts only if high.
_IMAGE_FLOORS = {"distance": 1.0}


@dataclasses.dataclass(frozen=True)
class Growth:
  """A default that grows with n: `base + per_row * n`, from `least` to `most`."""

  base: float
  per_row: float
  least: float = 0
  most: float = np.inf

  def at(self, rows: float) -> float:
    """Returns the value for n rows."""
    return float(np.clip(self.base + self.per_row * rows, self.least, self.most))


@dataclasses.dataclass(frozen=True)
class Passes:
  """A network's epochs: the `usual` ones, or on few images `steps`, up to `most`."""

  usual_if_tiny: float
  usual: float
  steps: int
  most: float

  def at(self, steps_per_epoch: float, encoder: Part | None) -> float:
    """Returns the number of epochs."""
    usual = self.usual_if_tiny if encoder == "tiny" else self.usual
    return max(usual, min(self.most, self.steps / steps_per_epoch))


_HEAD_STEPS = Growth(1200, 1 / 50)
_CODED_STEPS = Growth(400, 1 / 4), Growth(2000, 1 / 50)  # Whichever is fewer.
_CODED_AUXILIARY = Growth(0, 2**23, 1024, 16_384)  # Of one over the width.
_PUBLISHED_STEPS = Growth(0, 27, 4000, 50_000)  # Of n over the batch size.
_AUXILIARY_ROWS = Growth(0, 3, 16_384, 240_000)
_AUXILIARY_IMAGES = Growth(0, 1 / 2, 3072, 100_000)
_ENCODER_EPOCHS = Passes(usual_if_tiny=3, usual=9, steps=400, most=40)
# Under the proxy risk, the closed-set stage only gives KuLSIF some features to work on.
_WARM_UP_EPOCHS = Passes(usual_if_tiny=0.5, usual=1, steps=55, most=5)
_FINE_TUNING_EPOCHS = Passes(usual_if_tiny=4.5, usual=9, steps=495, most=50)
_RELEASED_FINE_TUNING_EPOCHS = Passes(usual_if_tiny=2, usual=1, steps=150, most=15)


def choices(scoring: Any) -> list[Any]:
  """Returns the parts of `scoring`. A user's function alone joins the fused terms."""
  if isinstance(scoring, tuple | list):
    return list(scoring)
  return ["fused", scoring] if callable(scoring) else [scoring or "fused"]


@dataclasses.dataclass(frozen=True)
class Settings:
  """Every part's value. `OpenSetClassifier` documents them.

  None marks a part that this fit does not use. Three are measured during the fit unless
  the user sets them: `mirror`, `tau` and `beta`.
  """

  sampler: Part = "mixture"
  weighting: Part = "distance_kulsif"
  risk: Part = "proxy"
  encoder: Part | None = None
  scaling: str = "robust"
  scoring: Any = "fused"
  num_auxiliary: int = 0
  tau: float | None = None
  beta: float | None = None
  mu: float = 1.0
  feedback_gain: float | None = None
  drop_fraction: float | None = None
  head_widths: tuple[int, ...] = (192, 192)
  epochs: float = 0.0
  encoder_epochs: float | None = None
  label_smoothing: float = 0.1
  learning_rate: float = 6e-3
  batch_size: int = 128
  max_references: int = references.MAX_REFERENCES
  mirror: bool | None = None
  fine_tune: bool = False
  coded: bool = False

  def describe(self) -> dict[str, Any]:
    """Returns the settings as JSON values."""
    return {name: messages.described(value) for name, value in vars(self).items()}

  def score_terms(
    self, in_runs: bool = False, schema: Schema | None = None
  ) -> tuple[terms.Term, ...]:
    """Returns the score's terms."""
    chosen = [part for part in choices(self.scoring) if part != "confidence"]
    if not chosen:  # Calibration adds the confidence, but explaining it takes terms.
      chosen = ["fused"]
    floors = _IMAGE_FLOORS if self.fine_tune and "fused" in chosen else {}
    if self.fine_tune:
      fused = _IMAGE_TERMS
    elif self.coded:
      fused = _RUN_TERMS if in_runs or self.encoder_epochs else _CODED_TERMS
    else:
      fused = terms.PLAIN_WEIGHTS
    if schema and schema.digest and schema.has_rest:
      is_wordy = self.coded and schema.digest.filled < _WORDY_BELOW
      fused = (_WORD_TERMS if is_wordy else fused) | {"rest": 1.0}

    def term(part: Any) -> terms.Term:
      if callable(part):
        return terms.Term(messages.described(part), own=part)
      return terms.Term.named(part, fused.get(part, 1.0), floors.get(part))

    named = (fused if choice == "fused" else [choice] for choice in chosen)
    return tuple(term(part) for parts in named for part in parts)


_DERIVED = ("fine_tune", "coded")
PARTS = tuple(f.name for f in dataclasses.fields(Settings) if f.name not in _DERIVED)
_PAPER = {
  "sampler": "box",
  "scaling": "standard",
  "scoring": "head",
  "label_smoothing": 0.0,
}
_AUTHORS = {
  "weighting": "isolation_forest",
  "feedback_gain": 0.1,
  "learning_rate": 1e-3,
  "batch_size": 32,
  "head_widths": (64, 64, 32, 32, 16, 16, 8, 8),
}
RECIPES: dict[str, dict[str, Any]] = {
  "default": {"coded": True, "head_widths": (128, 128)},
  "theory": _PAPER | {"weighting": "kulsif"},
  "published": _PAPER | _AUTHORS,
}
_FINE_TUNING = {
  "sampler": "image",
  "fine_tune": True,
  "coded": False,
  "learning_rate": ENCODER_RATE,
  "label_smoothing": 0.0,
  "mu": 0.07,
}
# Turned objects lie about as near the references as new known ones do. A lower tau
# would keep only the oddest, which teach nothing of near unknowns.
_IMAGE_TAU = 1.0


def _for_images(recipe: str, given: dict[str, Any], side: int) -> dict[str, Any]:
  """Returns what images change in a recipe."""
  encoder = given.get("encoder", image_defaults.network(side))
  sampler = given.get("sampler")
  draws_images = sampler in list(parts.IMAGE_SAMPLERS) or (
    recipe == "default" and sampler not in list(parts.FEATURE_SAMPLERS)
  )
  if draws_images and registry.is_trained(encoder):
    return {"encoder": encoder} | _FINE_TUNING
  return {"encoder": encoder} | ({"head_widths": ()} if recipe == "published" else {})


def _for_size(
  settings: Settings, rows: int, width: int, as_released: bool
) -> dict[str, Any]:
  """Returns the defaults that depend on n, and on the number of features."""
  steps_per_epoch = rows / settings.batch_size
  closed_set, open_set = _ENCODER_EPOCHS, _RELEASED_FINE_TUNING_EPOCHS
  if settings.fine_tune and not as_released:
    closed_set, open_set = _WARM_UP_EPOCHS, _FINE_TUNING_EPOCHS
  if settings.fine_tune:
    epochs = open_set.at(steps_per_epoch, settings.encoder)
  elif settings.feedback_gain is not None:
    epochs = _PUBLISHED_STEPS.at(steps_per_epoch) / steps_per_epoch
  elif settings.coded:
    epochs = min(steps.at(rows) for steps in _CODED_STEPS) / steps_per_epoch
  else:
    epochs = _HEAD_STEPS.at(rows) / steps_per_epoch
  auxiliary = _AUXILIARY_IMAGES if settings.fine_tune else _AUXILIARY_ROWS
  sizes = {"epochs": epochs, "num_auxiliary": int(auxiliary.at(rows))}
  if settings.coded:
    sizes["num_auxiliary"] = int(_CODED_AUXILIARY.at(1 / width))
  if registry.is_trained(settings.encoder):
    sizes["encoder_epochs"] = closed_set.at(rows / ENCODER_BATCH, settings.encoder)
  return sizes


def _unused(settings: Settings, kind: str) -> dict[str, str]:
  """Returns the arguments that this fit ignores, each with the reason."""
  kulsif = settings.weighting in parts.KULSIF_WEIGHTINGS
  forest = settings.weighting == "isolation_forest"
  distances = settings.scoring != "head" or settings.weighting == "distance_kulsif"
  trained = registry.is_trained(settings.encoder)
  pretrained = registry.is_pretrained(settings.encoder)
  takes = registry.takes(settings.encoder)
  learns = trained or bool(settings.encoder_epochs)
  rules = [
    (kind != takes, "encoder", f"the input is not {takes}"),
    (kind != "text", "text", "the input is no table"),
    (not trained and kind != "text", "encoder_epochs", "no encoder is trained"),
    (not learns, "work_dir", "no encoder is trained"),
    (not trained, "mirror label_smoothing", "no image encoder is trained"),
    (not pretrained, "encoder_weights", "no pretrained encoder is in use"),
    (settings.fine_tune, "head_widths scaling", "the whole network is fine-tuned"),
    (not kulsif, "tau beta", "KuLSIF is not in use"),
    (not forest, "drop_fraction", "the isolation forest is not in use"),
    (settings.risk == "auxiliary", "mu", "it belongs to the proxy risk"),
    (not distances, "max_references", "no distances are in use"),
  ]
  return {n: reason for holds, names, reason in rules if holds for n in names.split()}


def resolve(
  params: dict[str, Any], schema: Schema, rows: int, as_released: bool = False
) -> Settings:
  """Lays the estimator's `params` that are not None over their recipe.

  Args:
    params: By argument name.
    schema: Of the inputs.
    rows: n, the training rows of all processes.
    as_released: Whether to train a network with an earlier format version's defaults.

  Raises:
    ValueError: If a value is impossible, or would be ignored.
  """
  recipe = params["recipe"]
  if not isinstance(recipe, str) or recipe not in RECIPES:
    name, known = messages.option("recipe"), ", ".join(RECIPES)
    raise messages.InputError(f"{name} must be one of {known}, not {recipe!r}.")
  given = {name: params[name] for name in PARTS if params[name] is not None}
  for name, value in given.items():
    parts.check(name, value)
  usual = dict(RECIPES[recipe])
  if schema.kind == "images":
    usual |= _for_images(recipe, given, max(schema.shape[:2]))
  elif schema.kind == "text":
    usual["encoder"] = TEXT_ENCODER
  settings = Settings(**(usual | given))
  if settings.sampler in list(parts.IMAGE_SAMPLERS) and not settings.fine_tune:
    sampler = messages.option("sampler", settings.sampler)
    raise messages.InputError(f"{sampler} needs images and an encoder to train.")
  if settings.encoder_epochs == 0 and registry.is_trained(settings.encoder):
    name = messages.option("encoder_epochs")
    raise messages.InputError(f"{name} must be a positive number to train a network.")
  for name, reason in _unused(settings, schema.kind).items():
    if params[name] is not None:
      ignored = messages.option(name, params[name])
      raise messages.InputError(f"{ignored} would be ignored: {reason}. Leave it out.")

  if settings.fine_tune and as_released:
    usual |= released.FINE_TUNING
  elif settings.fine_tune and settings.weighting == "distance_kulsif":
    usual["tau"] = _IMAGE_TAU
  usual |= _for_size(settings, rows, schema.width or 1, as_released)
  if settings.risk == "auxiliary":
    usual["mu"] = 1.0
  if settings.weighting == "isolation_forest":
    usual["drop_fraction"] = _DROP_FRACTION
  given["head_widths"] = tuple(map(int, settings.head_widths))
  return Settings(**(usual | given))
