"""Open-set learning in JAX: train on known classes, and also answer "unknown"."""

import importlib
from typing import Any

__version__ = "2.0.0"

_EXPORTS = {
  "training.default": ("fit_default",),
  "training.heads": ("Head",),
  "core.kernels": ("DensityRatio", "gaussian_kernel"),
  "core.solvers": ("kulsif", "nystrom_kulsif"),
  "core.risks": ("auxiliary_risk", "proxy_risk"),
  "core.samplers": ("box_sampler", "image_sampler", "mixture_sampler"),
  "training.scores": ("choose_references", "conformal_p_values", "fit_fusion"),
  "core.weights": (
    "WeightParameters",
    "auxiliary_weight",
    "unknown_weight",
    "weight_parameters",
  ),
  "detector.scaling": ("fit_scaling",),
  "networks.modules": ("ImageClassifier",),
  "networks.dinov2": ("load_pretrained",),
  "estimator": ("OpenSetClassifier", "load"),
  "devices": ("sweep",),
  "predictor": ("load_predictor",),
  "training.checkpoints": ("Checkpoint",),
  "training.loop": ("Batches", "train"),
  "training.ratios": ("select_kulsif",),
  "training.steps": ("Objective", "train_head"),
  "training.weighting": ("distance_coordinate",),
}
_SUBMODULES = ("data", "evaluation", "theory")
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted([*_HOMES, *_SUBMODULES])


def __getattr__(name: str) -> Any:
  """Imports on first use. Not by `lazy_loader`: the predictor needs NumPy alone."""
  if name not in __all__:
    raise AttributeError(f"module 'aosr' has no attribute {name!r}")
  module = importlib.import_module(f"aosr.{_HOMES.get(name, name)}")
  return module if name in _SUBMODULES else getattr(module, name)


def __dir__() -> list[str]:
  return __all__
