"""Feature matrices, labels, and rows of training data that can be summed over."""
