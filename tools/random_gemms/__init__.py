"""Checks seeded random problems of every kind on our kernels: `python -m tools.random_gemms`."""
