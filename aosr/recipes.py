"""The parts of a fit, and the three recipes that give them values."""

import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from aosr import references, scaling
from aosr.core import image_samplers, risks, samplers
from aosr.learning import networks

Part = str | Callable[..., Any]
PRETRAINED = "dinov2-small"


def _unoriented(key: Any, known: Any, count: int) -> Any:
  return image_samplers.image_sampler(key, known, count, rotations=False)


FEATURE_SAMPLERS: dict[str, Callable[..., Any]] = {
  "mixture": samplers.mixture_sampler,
  "box": samplers.box_sampler,
}
IMAGE_SAMPLERS: dict[str, Callable[..., Any]] = {
  "image": image_samplers.image_sampler,
  "image_no_rotation": _unoriented,
}
RISKS: dict[str, Callable[..., Any]] = {
  "proxy": risks.proxy_risk,
  "auxiliary": risks.auxiliary_risk,
}
KULSIF_WEIGHTINGS = ("distance_kulsif", "kulsif")
_NAMES = {
  "sampler": (*FEATURE_SAMPLERS, *IMAGE_SAMPLERS),
  "weighting": (*KULSIF_WEIGHTINGS, "isolation_forest", "none"),
  "risk": tuple(RISKS),
  "encoder": (*networks.ENCODERS, PRETRAINED),
  "scaling": scaling.KINDS,
  "scoring": ("fused", "head"),
}
_CALLABLE = ("sampler", "weighting", "risk", "encoder")


@dataclasses.dataclass(frozen=True)
class Settings:
  """Every part's value. `OpenSetClassifier` documents them.

  None leaves the value to the data, or marks a part that this fit does not use.
  """

  sampler: Part = "mixture"
  weighting: Part = "distance_kulsif"
  risk: Part = "proxy"
  encoder: Part | None = None
  scaling: str = "robust"
  scoring: str = "fused"
  num_auxiliary: int | None = None
  tau: float | None = None
  beta: float | None = None
  mu: float = 1.0
  feedback_gain: float | None = None
  drop_fraction: float | None = None
  head_widths: tuple[int, ...] = (192, 192)
  epochs: float | None = None
  encoder_epochs: float | None = None
  label_smoothing: float = 0.1
  learning_rate: float = 6e-3
  batch_size: int = 128
  max_references: int = references.MAX_REFERENCES
  mirror: bool | None = None
  fine_tune: bool = False

  def describe(self) -> dict[str, Any]:
    """Returns the settings as JSON values; a callable leaves only its name."""
    return {name: describe(value) for name, value in vars(self).items()}


PARTS = tuple(f.name for f in dataclasses.fields(Settings) if f.name != "fine_tune")
_PAPER = {
  "sampler": "box",
  "scaling": "standard",
  "scoring": "head",
  "label_smoothing": 0.0,
}
_RECIPES: dict[str, dict[str, Any]] = {
  "default": {},
  "theory": _PAPER | {"weighting": "kulsif"},
  "published": _PAPER
  | {
    "weighting": "isolation_forest",
    "feedback_gain": 0.1,
    "learning_rate": 1e-3,
    "batch_size": 32,
    "head_widths": (64, 64, 32, 32, 16, 16, 8, 8),
  },
}
NAMES = tuple(_RECIPES)
_FINE_TUNING = {"sampler": "image", "fine_tune": True, "learning_rate": 4e-3, "mu": 0.2}


def describe(value: Any) -> Any:
  """Returns a part's value in JSON form."""
  if callable(value):
    return f"custom:{getattr(value, '__name__', type(value).__name__)}"
  if isinstance(value, tuple | np.ndarray):
    return [describe(item) for item in value]
  return value.item() if isinstance(value, np.generic) else value


def is_number(value: Any, kind: type = numbers.Real) -> bool:
  """Says whether `value` is a finite number of that kind, and no boolean."""
  numeric = isinstance(value, kind) and not isinstance(value, bool)
  return numeric and math.isfinite(value)


def _is_count(value: Any) -> bool:
  return is_number(value, numbers.Integral) and value > 0


def _check(name: str, value: Any) -> None:
  if name in _NAMES:
    named = isinstance(value, str) and value in _NAMES[name]
    valid = named or (name in _CALLABLE and callable(value))
    wanted = f"one of {', '.join(_NAMES[name])}" + ", or a callable" * (
      name in _CALLABLE
    )
  elif name in ("num_auxiliary", "batch_size", "max_references"):
    valid, wanted = _is_count(value), "a positive integer"
  elif name == "head_widths":
    valid = isinstance(value, tuple | list | np.ndarray) and all(map(_is_count, value))
    wanted = "a sequence of positive integers"
  elif name == "mirror":
    valid, wanted = isinstance(value, bool | np.bool_), "True or False"
  elif name in ("drop_fraction", "label_smoothing"):
    valid, wanted = is_number(value) and 0 <= value < 1, "at least 0 and below 1"
  elif name in ("tau", "mu"):
    valid, wanted = is_number(value) and value >= 0, "a number of at least 0"
  else:
    valid, wanted = is_number(value) and value > 0, "a positive number"
  if not valid:
    raise ValueError(f"{name} must be {wanted}, not {value!r}.")


def trains_encoder(encoder: Part | None) -> bool:
  """Says whether `encoder` is trained from scratch, rather than frozen or absent."""
  return hasattr(encoder, "init") or (
    isinstance(encoder, str) and encoder in networks.ENCODERS
  )


def _unused(settings: Settings, images: bool) -> dict[str, str]:
  """Returns the parts that this fit ignores, each with the reason."""
  distances = settings.scoring == "fused" or settings.weighting == "distance_kulsif"
  rules = [
    (not images, "encoder", "the input is not images"),
    (
      not trains_encoder(settings.encoder),
      "encoder_epochs label_smoothing mirror",
      "no image encoder is trained",
    ),
    (settings.fine_tune, "head_widths scaling", "the whole network is fine-tuned"),
    (settings.weighting not in KULSIF_WEIGHTINGS, "tau beta", "KuLSIF is not in use"),
    (
      settings.weighting != "isolation_forest",
      "drop_fraction",
      "the isolation forest is not in use",
    ),
    (settings.risk == "auxiliary", "mu", "it belongs to the proxy risk"),
    (not distances, "max_references", "no distances are in use"),
  ]
  return {n: reason for holds, names, reason in rules if holds for n in names.split()}


def resolve(recipe: str, parts: dict[str, Any], shape: tuple[int, ...]) -> Settings:
  """Lays the parts that are not None over a recipe, for inputs of `shape`.

  Raises:
    ValueError: If a value is impossible, or would be ignored.
  """
  if not isinstance(recipe, str) or recipe not in _RECIPES:
    raise ValueError(f"recipe must be one of {', '.join(NAMES)}, not {recipe!r}.")
  given = {name: value for name, value in parts.items() if value is not None}
  for name, value in given.items():
    _check(name, value)
  values, images = dict(_RECIPES[recipe]), len(shape) == 3
  sampler = given.get("sampler")
  if images:
    values["encoder"] = "tiny" if max(shape[:2]) < 32 else "small"
    in_image_space = sampler in list(IMAGE_SAMPLERS) or (
      recipe == "default" and sampler not in list(FEATURE_SAMPLERS)
    )
    if in_image_space and trains_encoder(given.get("encoder", values["encoder"])):
      values |= _FINE_TUNING
    elif recipe == "published":
      values["head_widths"] = ()
  settings = Settings(**(values | given))
  if sampler in list(IMAGE_SAMPLERS) and not settings.fine_tune:
    raise ValueError(f"sampler={sampler!r} needs images and an encoder to train.")
  for name, reason in _unused(settings, images).items():
    if name in given:
      raise ValueError(
        f"{name}={given[name]!r} would be ignored: {reason}. Leave it out."
      )
  derived: dict[str, Any] = {"head_widths": tuple(map(int, settings.head_widths))}
  if settings.risk == "auxiliary":
    derived["mu"] = 1.0
  if settings.weighting == "isolation_forest" and settings.drop_fraction is None:
    derived["drop_fraction"] = 0.1
  return dataclasses.replace(settings, **derived)


def lookup(part: Part, table: dict[str, Callable[..., Any]]) -> Callable[..., Any]:
  """Returns a part's function, whether it was given by name or as a callable."""
  return table[part] if isinstance(part, str) else part
