"""Modules of other libraries that are no plain linear layer: experts, and quantised layers."""
