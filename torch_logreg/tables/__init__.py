"""From files and frames to matrices."""
