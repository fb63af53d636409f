"""Rows that are no independent draws: finding them, and holding out whole units."""
