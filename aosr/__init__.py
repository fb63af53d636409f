"""Open-set learning in JAX: train on known classes, and also answer "unknown"."""

import importlib
from typing import Any

__version__ = "1.0.0"

# Names load on first use, so that `aosr --help` need not import JAX.
_EXPORTS = {
  "core.calibration": ("conformal_p_values",),
  "core.exact": ("kulsif",),
  "core.image_samplers": ("image_sampler",),
  "core.kernels": ("gaussian_kernel",),
  "core.nystrom": ("nystrom_kulsif",),
  "core.ratio": ("DensityRatio",),
  "core.risks": ("auxiliary_risk", "proxy_risk"),
  "core.samplers": ("box_sampler", "difference_sampler", "mixture_sampler"),
  "core.scores": ("fit_fusion",),
  "core.weights": (
    "WeightParameters",
    "auxiliary_weight",
    "unknown_weight",
    "weight_parameters",
  ),
  "encoding": ("load_pretrained",),
  "estimator": ("OpenSetClassifier", "load"),
  "learning.batches": ("Batches",),
  "learning.checkpoints": ("Checkpoint",),
  "learning.devices": ("sweep",),
  "learning.networks": ("Head", "ImageClassifier"),
  "learning.steps": ("Objective", "train_head"),
  "learning.training": ("train",),
  "references": ("choose_references",),
  "scaling": ("fit_scaling",),
  "selection": ("select_kulsif",),
  "weighting": ("distance_coordinate",),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
_PACKAGES = ("data", "evaluation", "theory")
__all__ = sorted([*_MODULES, *_PACKAGES])


def __getattr__(name: str) -> Any:
  if name in _PACKAGES:
    return importlib.import_module(f"aosr.{name}")
  if name not in _MODULES:
    raise AttributeError(f"module 'aosr' has no attribute {name!r}")
  return getattr(importlib.import_module(f"aosr.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
  return __all__
