"""A call that asks for batch invariance never loses it in silence."""

import warnings


def warn_of_loss(why: str) -> None:
    warnings.warn(
        f"a product is left to PyTorch, so it is not batch-invariant: {why}", stacklevel=2
    )


# Dynamo then calls it while it traces, where `warnings.warn` would break the graph.
vars(warn_of_loss)["_dynamo_marked_constant"] = True
