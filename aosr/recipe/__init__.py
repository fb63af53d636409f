"""The settings of a fit: the recipes, and the parts that a user can change."""
