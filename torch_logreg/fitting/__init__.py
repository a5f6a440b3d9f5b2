"""From a dataset to coefficients: the choice of method, separation, rank and paths."""
