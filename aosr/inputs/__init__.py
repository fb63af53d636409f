"""The kinds of input, their labels, and how their rows are related.

A kind that is imported later is asked first whether some inputs are its own.
"""

# isort: off
from aosr.inputs import tables, images, sparse, texts, signals  # noqa: F401
