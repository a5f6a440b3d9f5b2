"""Per-row maths, the penalty and errors. Nothing here sees the feature matrix."""
