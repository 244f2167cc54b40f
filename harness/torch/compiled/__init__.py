"""Fusion under `torch.compile`: rewrites Dynamo's graph, before it is differentiated."""
