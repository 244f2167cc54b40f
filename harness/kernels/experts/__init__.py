"""A mixture-of-experts layer: routing, grouped GEMMs, and the weighted sum."""
