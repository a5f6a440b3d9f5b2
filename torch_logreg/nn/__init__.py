"""The modules, the probe, and the fit that gradients pass through."""
