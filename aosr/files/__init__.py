"""Writing files safely, the archive of models and checkpoints, and NumPy files."""
