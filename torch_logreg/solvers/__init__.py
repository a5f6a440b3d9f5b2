"""Minimisers. Each method is a generator of iterates; `driver` decides when to stop."""
