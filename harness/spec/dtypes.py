"""The element types."""

from dataclasses import dataclass
from typing import Any

from harness.spec.errors import InputError


@dataclass(frozen=True)
class DType:
    name: str  # also the type's name in the kernels
    numpy_name: str  # and PyTorch's
    size: int  # bytes
    mantissa_bits: int
    min_exponent: int
    is_fp8: bool = False

    @property
    def roundoff(self) -> float:
        """The largest relative error of rounding a normal number to this type."""
        return 2.0 ** -(self.mantissa_bits + 1)

    @property
    def smallest(self) -> float:
        """The smallest subnormal: the spacing of values near zero."""
        return 2.0 ** (self.min_exponent - self.mantissa_bits)

    def __str__(self) -> str:
        return self.name


FP16 = DType("fp16", "float16", 2, 10, -14)
BF16 = DType("bf16", "bfloat16", 2, 7, -126)
FP32 = DType("fp32", "float32", 4, 23, -126)
E4M3 = DType("e4m3", "float8_e4m3fn", 1, 3, -6, is_fp8=True)
E5M2 = DType("e5m2", "float8_e5m2", 1, 2, -14, is_fp8=True)

DTYPES = {dtype.name: dtype for dtype in (FP16, BF16, FP32, E4M3, E5M2)}

# No product is of these types, so no command or function takes their names.
INT32 = DType("int32", "int32", 4, 0, 0)
INT64 = DType("int64", "int64", 8, 0, 0)
UINT8 = DType("uint8", "uint8", 1, 0, 0)
INT4X8 = DType("int4x8", "uint32", 4, 0, 0)  # a word of eight 4-bit codes


def dtype_named(name: str) -> DType:
    if name not in DTYPES:
        raise InputError(f"unknown dtype {name!r}: use one of {', '.join(DTYPES)}")
    return DTYPES[name]


def numpy_dtype_named(name: str) -> Any:
    import ml_dtypes  # slow, and NumPy alone has no bfloat16 or float8
    import numpy as np

    return np.dtype(getattr(ml_dtypes, name, name))
