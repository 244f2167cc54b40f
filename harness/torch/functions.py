"""The public functions: our kernels where they apply, and PyTorch's own ops for everything else."""

from importlib import import_module

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling, is_exporting

from harness.ops.dynamo import called_while_tracing
from harness.ops.packed_weight import PackedWeight
from harness.ops.quantize import scales_shape
from harness.spec.aspects.block_scales import BLOCK
from harness.spec.errors import InputError
from harness.torch import eager, ops, sharded
from harness.torch.aten import aten_product, has_our_shapes
from harness.torch.invariance import warn_of_loss
from harness.torch.twins import batched
from harness.torch.twins.batched import BATCHED
from harness.torch.twins.block_scaled import QUANTIZE, SCALED, SCALED_LAYER
from harness.torch.twins.experts import LAYER
from harness.torch.twins.grouped import GROUPED
from harness.torch.twins.packed import PACKED

# All that Dynamo sees.
_BATCHED_OP, _GROUPED_OP, _LAYER_OP, _PACKED_OP = BATCHED.op, GROUPED.op, LAYER.op, PACKED.op
_QUANTIZE_OP, _SCALED_OP, _SCALED_LAYER_OP = QUANTIZE.op, SCALED.op, SCALED_LAYER.op


def matmul(
    a: Tensor,
    b: Tensor | PackedWeight,
    bias: Tensor | None = None,
    *,
    scale_a: Tensor | None = None,
    scale_b: Tensor | None = None,
    batch_invariant: bool | None = None,
) -> Tensor:
    """`a @ b + bias`. Ours takes `a` as `[...,K]`, `b` as `[K,N]` and `bias` as `[N]`.

    It also takes `[...,M,K] @ [...,K,N]`, whose `bias` may be `[...,1,N]`, with `b`'s batch.
    """
    if type(b) is PackedWeight or scale_a is not None or scale_b is not None:
        return _quantised(a, b, None, bias, scale_a, scale_b, None, bool(batch_invariant))
    if isinstance(b, Tensor) and b.ndim > 2 and batched.suits(a, b, bias):
        product = _BATCHED_OP if _is_traced() else BATCHED
        return product(a, b, bias, batch_invariant=bool(batch_invariant))
    return _product(False, a, b, bias, bool(batch_invariant))


def linear(
    x: Tensor,
    weight: Tensor | PackedWeight,
    bias: Tensor | None = None,
    *,
    scale_x: Tensor | None = None,
    scale_weight: Tensor | None = None,
    batch_invariant: bool | None = None,
) -> Tensor:
    """As `torch.nn.functional.linear`. `scale_weight` lies as `weight` does."""
    if type(weight) is PackedWeight or scale_x is not None or scale_weight is not None:
        if weight.ndim != 2:
            raise InputError(f"`weight` has shape {tuple(weight.shape)}: it must be [N,K]")
        scale_b = None if scale_weight is None else scale_weight.t()
        return _quantised(x, weight.T, None, bias, scale_x, scale_b, None, bool(batch_invariant))
    return _product(True, x, weight, bias, bool(batch_invariant))


def grouped_matmul(
    a: Tensor,
    b: Tensor | PackedWeight,
    offsets: Tensor,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
    scale_a: Tensor | None = None,
    scale_b: Tensor | None = None,
    batch_invariant: bool | None = None,
) -> Tensor:
    """As `harness.grouped_matmul`, with gradients for `a`, `b` and `bias`."""
    if type(b) is PackedWeight or scale_a is not None or scale_b is not None:
        return _quantised(a, b, offsets, bias, scale_a, scale_b, activation, bool(batch_invariant))
    product = _GROUPED_OP if _is_traced() else GROUPED
    return product(a, b, offsets, bias, activation, None, batch_invariant=bool(batch_invariant))


def moe(
    x: Tensor,
    gate_up: Tensor | PackedWeight,
    down: Tensor | PackedWeight,
    expert_ids: Tensor,
    weights: Tensor,
    *,
    activation: str | None = "silu",
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    gate_up_scale: Tensor | None = None,
    down_scale: Tensor | None = None,
    interleaved: bool = False,
    limit: float | None = None,
    batch_invariant: bool | None = None,
) -> Tensor:
    """As `harness.moe`, with gradients for every tensor but `expert_ids`."""
    others, options = (
        (expert_ids, weights, gate_up_bias, down_bias),
        (activation, interleaved, limit),
    )
    mode = {"batch_invariant": bool(batch_invariant)}
    packings: tuple[str | None, ...] = None, None
    if type(gate_up) is PackedWeight or type(down) is PackedWeight:
        _require_no_scales(gate_up_scale, down_scale)
        (gate_up, down), packings = zip(_of_experts(gate_up), _of_experts(down), strict=True)
    elif gate_up_scale is not None or down_scale is not None:
        layer = _SCALED_LAYER_OP if _is_traced() else SCALED_LAYER
        return layer(x, gate_up, down, *others, gate_up_scale, down_scale, *options, **mode)
    layer = _LAYER_OP if _is_traced() else LAYER
    return layer(x, gate_up, down, *others, *options, *packings, **mode)


def quantize(x: Tensor, block: tuple[int, int] = (1, BLOCK)) -> tuple[Tensor, Tensor]:
    """As `harness.quantize`, on any device."""
    scales_shape(x.shape, block)  # for its errors
    return (_QUANTIZE_OP if _is_traced() else QUANTIZE)(x, block[0])


def _quantised(
    a: Tensor, b: Tensor | PackedWeight, offsets: Tensor | None, bias: Tensor | None,
    scale_a: Tensor | None, scale_b: Tensor | None, activation: str | None, batch_invariant: bool,
) -> Tensor:  # fmt: skip
    mode = {"batch_invariant": batch_invariant}
    if a.ndim == 1 and offsets is None:
        scale_a = None if scale_a is None else scale_a.reshape(1, -1)
        return _quantised(a[None], b, None, bias, scale_a, scale_b, activation, **mode).squeeze(-2)
    if not isinstance(b, PackedWeight):
        product = _SCALED_OP if _is_traced() else SCALED
        return product(a, b, offsets, bias, scale_a, scale_b, activation, **mode)
    _require_no_scales(scale_a, scale_b)
    product = _PACKED_OP if _is_traced() else PACKED
    return product(a, _bytes_of(b), offsets, bias, b.order, b.description, activation, **mode)


def _of_experts(weight: Tensor | PackedWeight) -> tuple[Tensor, str]:
    if not isinstance(weight, PackedWeight) or weight.order is not None:
        raise InputError("pack both of the layer's weights or neither, and with no `g_idx`")
    return _bytes_of(weight), weight.description


def _bytes_of(weight: PackedWeight) -> Tensor:
    if not isinstance(weight.data, Tensor):
        raise TypeError("this packed weight holds no tensors: move it with `.to(x.device)`")
    return weight.data


def _require_no_scales(first: Tensor | None, second: Tensor | None) -> None:
    if first is not None or second is not None:
        raise InputError("a packed weight holds its own scales: pass no others")


def _is_traced() -> bool:
    return is_dynamo_compiling() or is_exporting()


def _product(
    transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None, batch_invariant: bool
) -> Tensor:
    if is_dynamo_compiling() or is_exporting():
        return traced_product(transposed, x, weight, bias, batch_invariant)
    return eager.product(transposed, x, weight, bias, False, None, batch_invariant)


def traced_product(
    transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None, batch_invariant: bool = False
) -> Tensor:
    """What `torch.compile` and `torch.export` put in their graphs."""
    if batch_invariant:  # Inductor would unfuse a bias, or reduce a thin product, as M suggests
        if _suits_our_op(transposed, x, weight, bias, (*eager.DTYPES, torch.float32)):
            return ops.product(transposed, x, weight, bias, True)
        if placements := sharded.placements_of(transposed, x, weight, bias):
            return sharded.product(traced_product, placements, transposed, x, weight, bias, True)
        if x.is_cuda:
            warn_of_loss("its tensors do not suit our op")
        return aten_product(transposed, x, weight, bias)
    if _leave_to_inductor() or not _suits_our_op(transposed, x, weight, bias, eager.DTYPES):
        return aten_product(transposed, x, weight, bias)
    return ops.product(transposed, x, weight, bias)


@called_while_tracing
def _leave_to_inductor() -> bool:
    """An exported graph cannot be, since it may run with no compiler after it."""
    if is_exporting():  # PyTorch 2.11 always takes this for true where it traces it
        return False
    import_module("harness.torch.inductor").claim_graph()  # Inductor takes seconds to import
    return True


def _is_subclass(tensor: Tensor) -> bool:
    """One with its own ops. Dynamo hides `__tensor_flatten__`, and `torch.export` uses fakes."""
    if is_dynamo_compiling():
        return type(tensor) not in eager.PLAIN_TYPES and not sharded.is_pending(tensor)
    return hasattr(tensor, "__tensor_flatten__")


def _suits_our_op(
    transposed: bool,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dtypes: tuple[torch.dtype, ...],
) -> bool:
    for tensor in (x, weight):
        if _is_subclass(tensor) or tensor.is_nested or tensor.layout != torch.strided:
            return False
    if not has_our_shapes(transposed, x, weight, bias):
        return False
    if eager.autocast_dtype(x):
        return x.is_floating_point() and weight.is_floating_point()
    dtype = x.dtype
    return dtype in dtypes and weight.dtype == dtype and (bias is None or bias.dtype == dtype)
