"""How a call of several products is cut into tiles."""
