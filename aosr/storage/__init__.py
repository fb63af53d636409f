"""Saved models: each format version, and ONNX graphs."""
