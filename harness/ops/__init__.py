"""The functions for real work, on the caller's own arrays."""
