"""A call that asks for batch invariance never loses it in silence."""

import warnings

from harness.ops.dynamo import called_while_tracing


@called_while_tracing  # `warnings.warn` would break the graph
def warn_of_loss(why: str) -> None:
    warnings.warn(
        f"a product is left to PyTorch, so it is not batch-invariant: {why}", stacklevel=2
    )
