"""The objective and its derivatives, as sums over rows."""
