"""Compiled passes over raw arrays. Each has a plain torch twin in `data` or `objective`."""
