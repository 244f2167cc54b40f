"""Calls of `harness.moe`, on values that float64.py can bound."""

import torch
from calls import BF16, FP32, Call, integers, powers_of_two

TOKENS, EXPERTS, TOP_K, HIDDEN, INNER = 67, 8, 2, 200, 136


def routing(tokens, experts, top_k):
    scores = integers(tokens, experts, dtype=FP32, most=1000)
    return scores.topk(top_k).indices


def layer(
    tokens=TOKENS, experts=EXPERTS, top_k=TOP_K, hidden=HIDDEN, inner=INNER, dtype=BF16,
    bias_dtype=None, **options,
):  # fmt: skip
    """A first product's sums are under 256 quarters, so bf16 holds them. A few pass 7."""
    x = integers(tokens, hidden, dtype=dtype, most=2)
    gate_up = integers(experts, 2 * inner, hidden, dtype=dtype, most=1) / 4
    down = integers(experts, hidden, inner, dtype=dtype, most=1) / 4
    if bias_dtype:
        options["gate_up_bias"] = integers(experts, 2 * inner, dtype=bias_dtype)
        options["down_bias"] = integers(experts, hidden, dtype=bias_dtype)
    slots = routing(tokens, experts, top_k), powers_of_two(tokens, top_k) / 2
    return Call("moe", x, gate_up, down, *slots, **{"activation": "relu"} | options)


def gpt_oss(*sizes, **options):
    """Its weights are stored `[E,H,2I]` and `[E,I,H]`."""
    call = layer(
        *sizes, bias_dtype=torch.bfloat16, activation="gpt_oss", interleaved=True, **options
    )
    x, gate_up, down, *slots = call.arrays
    call.arrays = x, gate_up.mT.contiguous().mT, down.mT.contiguous().mT, *slots
    return call
