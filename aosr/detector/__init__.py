"""What tells unknown from known, given a classifier's features and class scores.

Each part is a dataclass with its `fit` and its `__call__`, and its fields are what a
file holds. It is fitted in NumPy, and called with the functions of its input's own
library, as the array API standard has it. So the same code runs in JAX and in NumPy,
and builds an ONNX graph.
"""
