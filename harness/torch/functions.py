"""The public functions: our kernels where they apply, and PyTorch's own ops for everything else."""

from importlib import import_module

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling, is_exporting

from harness.torch import eager, ops
from harness.torch.twins import batched
from harness.torch.twins.batched import BATCHED
from harness.torch.twins.experts import LAYER
from harness.torch.twins.grouped import GROUPED

_BATCHED_OP, _GROUPED_OP, _LAYER_OP = BATCHED.op, GROUPED.op, LAYER.op  # all that Dynamo sees


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`a @ b + bias`. Ours takes `a` as `[...,K]`, `b` as `[K,N]` and `bias` as `[N]`.

    It also takes `[...,M,K] @ [...,K,N]`, whose `bias` may be `[...,1,N]`, with `b`'s batch.
    """
    if isinstance(b, Tensor) and b.ndim > 2 and batched.suits(a, b, bias):
        return (_BATCHED_OP if _is_traced() else BATCHED)(a, b, bias)
    return _product(False, a, b, bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`."""
    return _product(True, x, weight, bias)


def grouped_matmul(
    a: Tensor,
    b: Tensor,
    offsets: Tensor,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
) -> Tensor:
    """As `harness.grouped_matmul`, with gradients for `a`, `b` and `bias`."""
    return (_GROUPED_OP if _is_traced() else GROUPED)(a, b, offsets, bias, activation, None)


def moe(
    x: Tensor,
    gate_up: Tensor,
    down: Tensor,
    expert_ids: Tensor,
    weights: Tensor,
    *,
    activation: str | None = "silu",
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    interleaved: bool = False,
    limit: float | None = None,
) -> Tensor:
    """As `harness.moe`, with gradients for every tensor but `expert_ids`."""
    tensors = x, gate_up, down, expert_ids, weights, gate_up_bias, down_bias
    return (_LAYER_OP if _is_traced() else LAYER)(*tensors, activation, interleaved, limit)


def _is_traced() -> bool:
    return is_dynamo_compiling() or is_exporting()


def _product(transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    is_traced = is_dynamo_compiling() or is_exporting()
    return (traced_product if is_traced else eager.product)(transposed, x, weight, bias)


def traced_product(transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """What `torch.compile` and `torch.export` put in their graphs."""
    if _leave_to_inductor() or not _suits_our_op(transposed, x, weight, bias):
        return eager.aten_product(transposed, x, weight, bias)
    return ops.product(transposed, x, weight, bias)


def _leave_to_inductor() -> bool:
    """An exported graph cannot be, since it may run with no compiler after it."""
    if is_exporting():  # PyTorch 2.11 always takes this for true where it traces it
        return False
    import_module("harness.torch.inductor").claim_graph()  # Inductor takes seconds to import
    return True


# Dynamo then calls it while it traces, and leaves it out of the graph. This is all that
# `torch.compiler.assume_constant_result` does, apart from importing Dynamo.
vars(_leave_to_inductor)["_dynamo_marked_constant"] = True


def _suits_our_op(transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    for tensor in (x, weight):
        is_subclass = hasattr(tensor, "__tensor_flatten__")  # the tracer's own fakes have none
        if is_subclass or tensor.is_nested or tensor.layout != torch.strided:
            return False
    if not eager.has_our_shapes(transposed, x, weight, bias):
        return False
    if eager.autocast_dtype(x):
        return x.is_floating_point() and weight.is_floating_point()
    dtype = x.dtype
    return dtype in eager.DTYPES and weight.dtype == dtype and (bias is None or bias.dtype == dtype)
