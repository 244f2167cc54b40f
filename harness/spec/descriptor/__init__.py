"""Coordinates to offsets through a tree of transforms: the twin of `tensor_descriptor.cuh`."""
