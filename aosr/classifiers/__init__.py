"""What gives features and class scores: a dense head, or a whole network."""
