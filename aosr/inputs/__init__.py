"""The kinds of input, and their labels."""
