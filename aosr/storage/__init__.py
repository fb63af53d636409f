"""Writing files safely, and the archive that models and checkpoints share."""
