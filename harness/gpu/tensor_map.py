"""The call that makes a tensor map."""

from typing import Any

from cuda.bindings import driver

from harness.gpu.calls import checked
from harness.spec.tensor_map import MOST_BATCH_AXES, Tiling

_TYPES = driver.CUtensorMapDataType
# Unless it rounds to tf32, a copy only moves bits, so an element's size is all that matters.
_TYPE_OF_SIZE = {
    1: _TYPES.CU_TENSOR_MAP_DATA_TYPE_UINT8,
    2: _TYPES.CU_TENSOR_MAP_DATA_TYPE_UINT16,
    4: _TYPES.CU_TENSOR_MAP_DATA_TYPE_UINT32,
}
_SWIZZLES = {
    width: getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{name}")
    for width, name in {0: "NONE", 32: "32B", 64: "64B", 128: "128B"}.items()
}
_PROMOTIONS = {
    size: getattr(driver.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{size}B")
    for size in (64, 128, 256)
}


def as_numbers(tiling: Tiling) -> tuple[int, ...]:
    """For the launcher in C, which makes the same call."""
    modes = _SWIZZLES[tiling.swizzle], _PROMOTIONS[tiling.l2_promotion]
    (sizes, strides), unused = _dimensions(tiling), [0] * (MOST_BATCH_AXES - len(tiling.batch))
    dimensions = len(sizes), *sizes, *unused, *strides, *unused
    return _type_of(tiling), *dimensions, *tiling.box, *modes


def _type_of(tiling: Tiling) -> Any:
    return (
        _TYPES.CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 if tiling.tf32 else _TYPE_OF_SIZE[tiling.dtype.size]
    )


def _dimensions(tiling: Tiling) -> tuple[list[int], list[int]]:
    """Their sizes, the contiguous one first, and the strides of all but that one."""
    sizes, strides = ([axis[which] for axis in tiling.batch] for which in (0, 1))
    return [*tiling.sizes, *sizes], [tiling.pitch_bytes, *strides]


def encode(tiling: Tiling, address: int) -> Any:
    sizes, strides = _dimensions(tiling)
    return checked(
        driver.cuTensorMapEncodeTiled(
            _type_of(tiling),
            len(sizes),
            address,
            [driver.cuuint64_t(size) for size in sizes],
            [driver.cuuint64_t(stride) for stride in strides],
            [driver.cuuint32_t(side) for side in (*tiling.box, *[1] * len(tiling.batch))],
            [driver.cuuint32_t(1)] * len(sizes),  # every element, not every n-th
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            _SWIZZLES[tiling.swizzle],
            _PROMOTIONS[tiling.l2_promotion],
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,  # that is, zeros
        )
    )
