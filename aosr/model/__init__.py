"""A classifier with its detector: fitting the two, running them, and answering."""
