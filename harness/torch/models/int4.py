"""GPTQ's and AWQ's layers, from whichever library.

Their tensors do not say how to read them: the zero points have two conventions, and some kernels
reorder the codes in place or rotate the input. So each reading is tried against the layer itself.
"""

import warnings
from typing import Any

import torch
from torch import Tensor

from harness.ops.packed_weight import PackedWeight
from harness.ops.packing.load import load_packed
from harness.spec.errors import InputError
from harness.torch import eager
from harness.torch.functions import linear
from harness.torch.models.format import Declined, Format, require_plain, require_resident
from harness.torch.models.prepared import Prepared
from harness.torch.models.wrappers import defining_class

_NEEDED = ("qweight", "qzeros", "scales")
_READINGS = ("awq", "gptq_v2", "gptq")
_ROWS = 16
# Of each output's norm. A zero point that is off by one moves it by a tenth or more.
_TOLERANCE = 0.04


class PackedLinear(Format):
    """A layer whose one copy is its packed weight."""

    def run(self, module: Any, prepared: Any, is_invariant: bool, *inputs: Tensor) -> Tensor:
        x, bias = inputs[0], getattr(module, "bias", None)
        if bias is not None and bias.dtype not in (x.dtype, torch.float32):
            bias = bias.to(x.dtype)
        return linear(x, prepared.copies[0], bias, batch_invariant=is_invariant)


class _Int4Linear(PackedLinear):
    def has(self, module: Any, forward: Any) -> bool:
        return all(name in module._buffers or name in module._parameters for name in _NEEDED)

    def prepare(self, module: Any, prepared: Prepared) -> None:
        require_plain(module)
        tensors = {name: prepared.read(module, name) for name in (*_NEEDED, "g_idx")}
        if any(tensors[name] is None for name in _NEEDED):
            raise Declined("its library has moved its weights elsewhere")
        require_resident(module, *(tensors[name] for name in _NEEDED))
        is_trained = any(p.requires_grad for n, p in module.named_parameters() if n != "bias")
        if is_trained or module._modules or prepared.read(module, "adapter") is not None:
            raise Declined("it holds an adapter, or trains its scales")
        for reading in _READINGS:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # of a reading that may be the wrong one
                    weight = load_packed(tensors, format=reading, group=_group(module))
            except (InputError, TypeError):
                continue
            if _computes(module, weight, tensors["scales"].dtype):
                prepared.copies = (weight,)
                return
        raise Declined("its own results match no 4-bit format that we read")


def _group(module: Any) -> int | None:
    group = getattr(module, "group_size", None)
    return group if isinstance(group, int) else None


def _computes(module: Any, weight: PackedWeight, dtype: torch.dtype) -> bool:
    dtype = dtype if dtype in eager.DTYPES else torch.float16
    generator = torch.Generator().manual_seed(0)  # not the user's
    x = torch.randn(_ROWS, weight.k, generator=generator, device="cpu").to(weight.device, dtype)
    try:
        found = defining_class(type(module)).forward(module, x.clone())
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise Declined(f"its own `forward` failed, so we cannot check ours: {error}") from error
    product = (x @ weight.dequantize(dtype).T).float()
    if not isinstance(found, Tensor) or found.shape != product.shape:
        return False
    bias = getattr(module, "bias", None)
    expected = product if bias is None else product + bias
    bound = _TOLERANCE * product.norm(dim=0) + torch.finfo(dtype).eps * expected.norm(dim=0)
    return bool(((found - expected).norm(dim=0) <= bound).all())


INT4_LINEAR = _Int4Linear()
