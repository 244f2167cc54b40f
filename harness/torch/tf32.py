"""fp32 products follow PyTorch's own setting for tf32."""

import os

import torch
from torch import Tensor

from harness.ops.matmul import OPERATION
from harness.ops.request import Options
from harness.torch.gradients import rows, unwritten

TF32 = Options(precision="tf32")
_IS_FORBIDDEN = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"  # which PyTorch's cuBLAS obeys
_precision_of = torch._C._get_fp32_precision_getter  # the older switches write to it too


def is_allowed() -> bool:
    return _precision_of("cuda", "matmul") == "tf32" and not _IS_FORBIDDEN


def suits(transposed: bool, x: Tensor, weight: Tensor) -> bool:
    """wgmma cannot transpose tf32, and a transposing copy would cost more than we gain."""
    if not is_allowed() or x.ndim < 2 or weight.ndim != 2 or weight.dtype is not torch.float32:
        return False
    return x.stride(-1) == weight.stride(int(transposed)) == 1


def launch(
    transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor | None = None
) -> Tensor:
    return OPERATION.run((x, weight.t() if transposed else weight, out, None, bias), TF32)


def launch_invariant(transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Only the setting chooses the precision, since the strides may change with the batch."""
    options = Options(precision="tf32" if is_allowed() else None, batch_invariant=True)
    out = unwritten(transposed, x, weight)
    OPERATION.run((rows(x), weight.t() if transposed else weight, rows(out), None, bias), options)
    return out
