"""Raw CUDA GEMM kernels for Hopper, and the harness that checks and times them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.ops.bias_add import bias_add
    from harness.ops.gated_matmul import gated_matmul
    from harness.ops.grouped_matmul import grouped_matmul
    from harness.ops.matmul import matmul
    from harness.ops.moe import moe
    from harness.ops.quantize import quantize
    from harness.ops.route import route
    from harness.ops.transpose import transpose

__all__ = ["bias_add", "gated_matmul", "grouped_matmul", "matmul", "moe", "quantize", "route", "transpose"]


def __getattr__(name: str) -> Any:
    """Loads a function on first use, so that `import harness` does not load the driver."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"harness.ops.{name}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__]
