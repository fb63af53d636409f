"""What a fitted model can say of rows it rejects: why, which classes, how many."""
