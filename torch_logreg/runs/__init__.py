"""One whole run, and what it leaves behind: a folder, a checkpoint, events and figures."""
