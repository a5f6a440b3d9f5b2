"""The public functions and the objects they return."""
