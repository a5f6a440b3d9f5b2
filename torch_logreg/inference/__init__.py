"""Covariance, tests, effects and limits; and the check of the derivatives."""
