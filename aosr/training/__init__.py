"""T, its weights, and the loop that trains a network on them."""
