"""Checking, timing and profiling."""
