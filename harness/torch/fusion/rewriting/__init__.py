"""Finds what can be fused in the source of a `forward`, and compiles one that tries that first."""
