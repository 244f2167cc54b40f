"""Raw CUDA GEMM kernels for Hopper, and the harness that checks and times them."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.ops.bias_add import bias_add
    from harness.ops.gated_matmul import gated_matmul
    from harness.ops.grouped_matmul import grouped_matmul
    from harness.ops.matmul import matmul
    from harness.ops.moe import moe
    from harness.ops.packed_weight import PackedWeight
    from harness.ops.packing.load import load_packed
    from harness.ops.packing.pack import pack
    from harness.ops.quantize import quantize
    from harness.ops.route import route
    from harness.ops.transpose import transpose

__all__ = [
    "PackedWeight", "bias_add", "gated_matmul", "grouped_matmul", "load_packed", "matmul", "moe",
    "pack", "quantize", "route", "transpose",
]  # fmt: skip
# Any other name is that of its own module.
_MODULES = {"PackedWeight": "packed_weight", "load_packed": "packing.load", "pack": "packing.pack"}


def __getattr__(name: str) -> Any:
    """Loads a function on first use, so that `import harness` does not load the driver."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"harness.ops.{_MODULES.get(name, name)}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__]


if "torch" in sys.modules:
    __getattr__("PackedWeight")  # which lets `torch.load` read one
