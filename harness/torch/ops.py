"""The registered ops, `torch.ops.gemm_staircase.matmul` and `.linear`, which exported graphs hold.

They differ only in whether the second argument is `[K,N]` or `[N,K]`. `Library` is used in place
of `custom_op`, whose checks cost host time on every call. The dispatcher leaves out an argument
that has its default, so each kernel here repeats the defaults.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from harness.torch import eager, tf32
from harness.torch.aten import aten_gemm, aten_product, require_data
from harness.torch.autocast import cast
from harness.torch.eager import DTYPES, is_transformed
from harness.torch.gradients import differentiated, rows, unwritten
from harness.torch.invariance import warn_of_loss

_LIBRARY = torch.library.Library("gemm_staircase", "DEF")


def product(
    transposed: bool, a: Tensor, b: Tensor, bias: Tensor | None = None,
    batch_invariant: bool = False,
) -> Tensor:  # fmt: skip
    op = LINEAR if transposed else MATMUL
    return op(a, b, bias, batch_invariant=True) if batch_invariant else op(a, b, bias)


def _compute(
    transposed: bool, a: Tensor, b: Tensor, bias: Tensor | None = None,
    batch_invariant: bool = False,
) -> Tensor:  # fmt: skip
    if eager.is_on_gpu(a) and a.dtype in DTYPES:
        merged = a if a.is_contiguous() else rows(a).view(a.shape)
        return eager.launch(transposed, merged, b, bias, None, batch_invariant)
    if eager.is_on_gpu(a) and batch_invariant:
        if a.dtype is torch.float32:
            return tf32.launch_invariant(transposed, a, b, bias)
        warn_of_loss(str(a.dtype).removeprefix("torch."))
    return aten_gemm(transposed, a, b, bias)


def _transformed(
    transposed: bool, a: Tensor, b: Tensor, bias: Tensor | None = None,
    batch_invariant: bool = False,
) -> Tensor:  # fmt: skip
    if batch_invariant and eager.is_on_gpu(a):
        warn_of_loss("under `torch.func` or forward-mode differentiation")
    return aten_product(transposed, a, b, bias)


def _fake(transposed: bool, a: Tensor, b: Tensor, bias: Tensor | None = None, **_: bool) -> Tensor:
    require_data(a, b, bias)  # one `meta` argument is enough to bring a real call here
    k = b.shape[1 if transposed else 0]
    torch._check(a.shape[-1] == k, lambda: f"K is {a.shape[-1]} in one factor and {k} in the other")
    return unwritten(transposed, a, b)


def _flops(a_shape: torch.Size, *_: Any, out_shape: torch.Size, **__: Any) -> int:
    return 2 * a_shape[-1] * out_shape.numel()


def _autocast(op: Any, device: str, *tensors: Tensor | None, **mode: bool) -> Tensor:
    dtype = torch.get_autocast_dtype(device)
    operands = [t if t is None else cast(t, dtype) for t in tensors]
    with torch.autocast(device, enabled=False):
        return op(*operands, **mode)


def _below_autograd(
    transposed: bool, a: Tensor, b: Tensor, bias: Tensor | None, **mode: bool
) -> Tensor:
    with torch._C._AutoDispatchBelowAutograd():
        return product(transposed, a, b, bias, **mode)


def _autograd(
    transposed: bool, a: Tensor, b: Tensor, bias: Tensor | None = None, **mode: bool
) -> Tensor:
    """Not `register_autograd`'s, which drops a tangent with no error."""
    if is_transformed():
        return _transformed(transposed, a, b, bias, **mode)
    if torch.is_grad_enabled() and torch._C._any_requires_grad(a, b, bias):
        products = partial(_below_autograd, **mode), partial(product, **mode), product
        return differentiated(products, transposed, a, b, bias)
    return _below_autograd(transposed, a, b, bias, **mode)


def _register(name: str, arguments: str, transposed: bool) -> Any:
    schema = f"{name}({arguments}, Tensor? bias=None, *, bool batch_invariant=False) -> Tensor"
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.gemm_staircase, name).default
    _LIBRARY.impl(name, partial(_compute, transposed), "CompositeExplicitAutograd")
    for device in ("cuda", "cpu"):
        _LIBRARY.impl(name, partial(_autocast, op, device), f"Autocast{device.upper()}")
    torch.library.register_fake(op, partial(_fake, transposed), lib=_LIBRARY)
    _LIBRARY.impl(name, partial(_autograd, transposed), "Autograd")
    _LIBRARY.impl(name, partial(_transformed, transposed), "FuncTorchBatchedDecomposition")
    register_flop_formula(op.overloadpacket)(_flops)
    return op


MATMUL = _register("matmul", "Tensor a, Tensor b", transposed=False)
LINEAR = _register("linear", "Tensor x, Tensor weight", transposed=True)
