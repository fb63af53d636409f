"""Networks that give features: convnets, BERT, DINOv2, and a user's own."""
