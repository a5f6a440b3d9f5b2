"""From a model's input columns to the terms that it has coefficients for."""
