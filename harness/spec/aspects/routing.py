"""How a model's router spreads tokens over its experts, for the lab to time on."""

from typing import Any

from harness.spec.epilogue.operation import Values

_UNEVENNESS = 0.3  # the deviation of an expert's own offset, against that of a token's scores


def routed(tokens: int, experts: int, top_k: int, random: Any) -> Values:
    """Each token's experts, `[tokens, top_k]`. `random` is a NumPy generator."""
    offsets = random.normal(0, _UNEVENNESS, experts)
    scores = random.standard_normal((tokens, experts), "float32") + offsets
    return (-scores).argpartition(top_k - 1, axis=1)[:, :top_k]
