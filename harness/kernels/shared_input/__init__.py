"""Products that share an input, such as Q, K and V, in one launch."""
