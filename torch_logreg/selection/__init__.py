"""Folds, metrics and the choice of alpha."""
