"""The sums over rows. `plain.py` has the formulas, and each other file a faster way to them."""
