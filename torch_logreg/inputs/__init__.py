"""From the arrays and tables that users give to a dataset and its design."""
