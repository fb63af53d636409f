"""What tells unknown from known, given some features.

Each part is a dataclass with its `fit` and its `__call__`. It takes its functions from
its input's own library, as the array API standard has it. So the same code runs in JAX
and in NumPy, and builds an ONNX graph. Under JAX shapes are fixed, so a `fit` is told
to leave a row out by the label -1.
"""
