"""The `classify` commands as Python calls."""
