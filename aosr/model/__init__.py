"""A fitted model, in arithmetic that runs on any array library. Nothing here trains."""
