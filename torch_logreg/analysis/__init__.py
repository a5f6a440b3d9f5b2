"""What is learnt from fits: paths, cross-validation, inference and metrics."""
