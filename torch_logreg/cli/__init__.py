"""The `torch-logreg` command."""
