"""The batched, grouped and expert functions as PyTorch ops, with their derivatives."""
