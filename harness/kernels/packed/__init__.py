"""4-bit weights on the skinny and the persistent kernel."""
