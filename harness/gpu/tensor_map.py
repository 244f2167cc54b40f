"""The call that makes a tensor map."""

from typing import Any

from cuda.bindings import driver

from harness.gpu.calls import checked
from harness.spec.tensor_map import Tiling

_TYPES = driver.CUtensorMapDataType
# A copy only moves bits, so an element's size is all that matters.
_TYPE_OF_SIZE = {
    1: _TYPES.CU_TENSOR_MAP_DATA_TYPE_UINT8,
    2: _TYPES.CU_TENSOR_MAP_DATA_TYPE_UINT16,
    4: _TYPES.CU_TENSOR_MAP_DATA_TYPE_UINT32,
}


def encode(tiling: Tiling, address: int) -> Any:
    swizzle = f"{tiling.swizzle}B" if tiling.swizzle else "NONE"
    promotion = f"L2_{tiling.l2_promotion}B"
    return checked(
        driver.cuTensorMapEncodeTiled(
            _TYPE_OF_SIZE[tiling.dtype.size],
            2,
            address,
            [driver.cuuint64_t(size) for size in tiling.sizes],  # the contiguous dimension first
            [driver.cuuint64_t(tiling.pitch_bytes)],  # the contiguous dimension has no stride
            [driver.cuuint32_t(side) for side in tiling.box],
            [driver.cuuint32_t(1), driver.cuuint32_t(1)],  # every element, not every n-th
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            getattr(driver.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_{promotion}"),
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,  # that is, zeros
        )
    )
