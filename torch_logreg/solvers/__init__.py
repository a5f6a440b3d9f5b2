"""Minimisers. Each method is a generator of iterates, and `driver.py` decides when to stop."""
