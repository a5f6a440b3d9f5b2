"""Proximal Newton for the elastic net, on a working set of columns."""
