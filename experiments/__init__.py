"""The experiments: run each from a checkout as `python -m experiments.NAME`."""
