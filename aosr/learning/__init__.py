"""Networks, training loops and device placement."""
