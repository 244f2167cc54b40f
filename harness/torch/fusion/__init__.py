"""Joins a model's products to the arithmetic round them. docs/fusion.md describes it."""
