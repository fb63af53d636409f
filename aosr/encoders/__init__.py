"""From inputs that are not yet features to features."""
