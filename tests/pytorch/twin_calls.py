"""Small calls of the batched, grouped and expert twins, each as a function and its tensors."""

from functools import partial

import torch

from harness.torch import grouped_matmul, matmul, moe

E, T, H, I, K = 4, 13, 24, 8, 2  # noqa: E741 - as the manual has them
BF16 = torch.bfloat16


def integers(*shape, dtype=BF16, transposed=False):
    values = torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(sum(shape))) / 2
    return (values.mT.contiguous().mT if transposed else values).to(dtype).requires_grad_()


def step(function, inputs, dtype=None):
    """The output, and a gradient for each input that wants one."""
    if dtype:
        inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    out = function(*inputs)
    trained = [x for x in inputs if x.requires_grad]
    return [out.detach(), *torch.autograd.grad(out, trained, out.detach().sign())]


def batched(tokens=T, dtype=BF16, a=(E,), b=(E,), bias=()):
    right = integers(*b, H, I, dtype=dtype, transposed=True)
    return matmul, [integers(*a, tokens, H, dtype=dtype), right, integers(*bias, I, dtype=dtype)]


def grouped(a, b, offsets, bias, activation=None):
    return grouped_matmul(a, b, offsets, bias=bias, activation=activation)


def ends(tokens):
    """The second group is empty, and the last two tokens are in none."""
    return torch.tensor([3, 3, 7, tokens - 2], dtype=torch.int32)


def along_m(tokens=T, dtype=BF16, transposed=True, bias=(E,), bias_dtype=None, activation=None):
    a, b = integers(tokens, H, dtype=dtype), integers(E, H, I, dtype=dtype, transposed=transposed)
    function = partial(grouped, activation=activation) if activation else grouped
    return function, [a, b, ends(tokens), integers(*bias, I, dtype=bias_dtype or dtype)]


def along_k(tokens=T, dtype=BF16, bias=(E,)):
    a, b = integers(H, tokens, dtype=dtype, transposed=True), integers(tokens, I, dtype=dtype)
    return grouped, [a, b, ends(tokens), integers(*bias, I, dtype=dtype)]


def layer(tokens=T, dtype=BF16, transposed=False):
    """Expert 1 has no token, and some slots are skipped."""
    ids = torch.tensor([0, 2, 3, E, 3, 3, -1, 2, 0]).repeat(tokens)[: tokens * K].view(tokens, K)
    weights = integers(tokens, K, dtype=torch.promote_types(dtype, torch.float32))
    gate_up, down = (
        integers(E, *shape, dtype=dtype, transposed=transposed) for shape in ((2 * I, H), (H, I))
    )
    return moe, [integers(tokens, H, dtype=dtype), gate_up, down, ids, weights]


def _clamped(x, gate_up, down, ids, weights, gate_up_bias, down_bias):
    biases = {"gate_up_bias": gate_up_bias, "down_bias": down_bias}
    return moe(
        x, gate_up, down, ids, weights, activation="gpt_oss", interleaved=True, limit=1.9, **biases
    )


def gpt_oss(tokens=T, dtype=BF16):
    biases = integers(E, 2 * I, dtype=dtype), integers(E, H, dtype=dtype)
    return _clamped, [*layer(tokens, dtype, transposed=True)[1], *biases]


CALLS = {
    "batched": batched,
    "one A for the batch": partial(batched, a=()),
    "one B for the batch": partial(batched, b=(1,)),
    "two batch axes, and a bias for each B": partial(batched, a=(3, 1), bias=(E, 1)),
    "along M": along_m,
    "along M, stored [E,K,N]": partial(along_m, transposed=False),
    "along M, with one fp32 bias": partial(along_m, bias=(), bias_dtype=torch.float32),
    "along M, with a bias of [E,1,N]": partial(along_m, bias=(E, 1)),
    "along M, with an activation": partial(along_m, activation="gelu"),
    "along M, in fp32": partial(along_m, dtype=torch.float32),
    "along K": along_k,
    "along K, with one bias": partial(along_k, bias=(1,)),
    "moe": layer,
    "moe, with no tokens": partial(layer, 0),
    "gpt-oss": gpt_oss,
}
