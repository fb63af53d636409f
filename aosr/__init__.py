"""Open-set learning in JAX: train on known classes, and also answer "unknown"."""

from aosr import lazy

__version__ = "1.0.0"

_EXPORTS = {
  "core.conformal": ("conformal_p_values",),
  "core.exact": ("kulsif",),
  "core.image_samplers": ("image_sampler",),
  "core.kernels": ("gaussian_kernel",),
  "core.nystrom": ("nystrom_kulsif",),
  "core.ratio": ("DensityRatio",),
  "core.risks": ("auxiliary_risk", "proxy_risk"),
  "core.samplers": ("box_sampler", "mixture_sampler"),
  "core.scores": ("fit_fusion",),
  "core.weights": (
    "WeightParameters",
    "auxiliary_weight",
    "unknown_weight",
    "weight_parameters",
  ),
  "encoders.convnets": ("ImageClassifier",),
  "encoders.dinov2": ("load_pretrained",),
  "estimator": ("OpenSetClassifier", "load"),
  "learning.batches": ("Batches",),
  "learning.checkpoints": ("Checkpoint",),
  "learning.heads": ("Head",),
  "learning.steps": ("Objective", "train_head"),
  "learning.training": ("train",),
  "parallel.sweeps": ("sweep",),
  "predictor": ("load_predictor",),
  "recipe.neighbors": ("choose_references",),
  "recipe.ratios": ("select_kulsif",),
  "recipe.scaling": ("fit_scaling",),
  "recipe.weighting": ("distance_coordinate",),
}
__all__, __getattr__, __dir__ = lazy.attach(
  __name__, _EXPORTS, ("data", "evaluation", "theory")
)
