"""Penalties on the slopes. `base.py` says what a new one has to answer."""
