"""Errors, linear algebra, the runtime, and the ranks of a distributed fit."""
