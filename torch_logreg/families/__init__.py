"""Likelihoods, one row at a time. A family sees logits and targets, and never X."""
