"""Metrics, baselines, the comparison of methods, plots and the HTML report."""

import lazy_loader

_EXPORTS = {
  "baselines": ("BASELINES",),
  "comparison": ("compare", "paired_differences", "table"),
  "methods": (
    *("PEERS", "Prediction", "recipe", "scorer"),
    *("energy_regularization", "outlier_exposure"),
  ),
  "networks": ("Activations",),
  "protocols": ("Protocol", "class_split", "later_split"),
  "trials": ("Trial",),
  "metrics": (
    "aupr",
    "auroc",
    "closed_set_accuracy",
    "fpr_at_95_known",
    "fpr_at_95_tpr",
    "known_rejection",
    "macro_f1",
    "open_set_metrics",
    "oscr",
    "unknown_recall",
  ),
  "plots": (
    "plot_class_rejection",
    "plot_confusion",
    "plot_images",
    "plot_regions",
    "plot_scores",
    "plot_tradeoff",
  ),
  "report": ("write_report",),
}
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs=_EXPORTS)
