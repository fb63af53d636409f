"""The steps of a fit. `fitting.fit` runs them in order."""
