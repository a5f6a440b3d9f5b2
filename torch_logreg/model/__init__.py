"""The module, and the fit that turns rows into coefficients."""
