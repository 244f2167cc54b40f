"""The batched, grouped, expert and quantised functions as PyTorch ops, with their derivatives."""
