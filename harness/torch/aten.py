"""A layer's product in PyTorch's own ops, and what both they and we ask of its tensors."""

import torch
from torch import Tensor

from harness.torch.gradients import rows, unwritten


def aten_product(transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if transposed:
        return torch.nn.functional.linear(x, weight, bias)
    if bias is None:
        return torch.matmul(x, weight)
    if weight.ndim == 2:
        return torch.nn.functional.linear(x, weight.t(), bias)
    return torch.matmul(x, weight) + bias


def aten_gemm(
    transposed: bool, a: Tensor, b: Tensor, bias: Tensor | None = None, out: Tensor | None = None,
    batch_invariant: bool = False,
) -> Tensor:  # fmt: skip
    """Stands in for `eager.launch`, as exactly one `mm` or `addmm`, which has no modes."""
    out = unwritten(transposed, a, b) if out is None else out
    factors = rows(a), b.t() if transposed else b
    if bias is None:
        torch.mm(*factors, out=rows(out))
    else:
        torch.addmm(bias, *factors, out=rows(out))
    return out


def require_data(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    """PyTorch's CUDA product would read stale memory."""
    if not x.is_meta and (weight.is_meta or (bias is not None and bias.is_meta)):
        raise RuntimeError(
            f"the {'weight' if weight.is_meta else 'bias'} is on the meta device, so it has no "
            f"values, and the input is on {x.device}: load it first"
        )


def has_our_shapes(transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    if x.ndim == 0 or weight.ndim != 2:
        return False
    return bias is None or bias.shape == (weight.shape[0 if transposed else 1],)
