"""The paper's risks, complexities and bounds, as pure functions."""

import lazy_loader

_EXPORTS = {
  "core.bounds": (
    "auxiliary_bias",
    "auxiliary_deviation_bound",
    "auxiliary_excess_bias",
    "natarajan_bound",
    "proxy_deviation_bound",
    "proxy_excess_bias",
    "rademacher_bound",
    "transfer_bound",
    "transition_mass",
    "unknown_risk_bias",
  ),
  "core.complexity": ("natarajan_dimension", "rademacher_complexity"),
  "core.domains": (
    "alpha_risk",
    "combined_risk",
    "disparity_discrepancy",
    "ideal_auxiliary_weights",
    "known_risk",
    "unknown_risk",
    "zero_one_loss",
  ),
}
__getattr__, __dir__, __all__ = lazy_loader.attach("aosr", submod_attrs=_EXPORTS)
