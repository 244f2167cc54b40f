"""Memory that is allocated and freed in a stream's order, and so is safe in graphs."""

import weakref
from functools import cache
from typing import Any

from cuda.bindings import driver

from harness.gpu.calls import checked
from harness.gpu.device import Device

_KEPT_BYTES = 256 << 20  # without this, the pool gives everything back at each synchronisation


class StreamMemory:
    def __init__(self, device: Device, size: int, stream: int) -> None:
        self.device, self.size = device, max(size, 1)
        with device.current():
            pointer = checked(driver.cuMemAllocFromPoolAsync(self.size, _pool(device), stream))
        self.address = int(pointer)
        weakref.finalize(self, device.free_in_stream, self.address, stream).atexit = False


def dlpack_array(memory: StreamMemory, shape: tuple[int, ...], dtype: Any) -> Any:
    """A dense array over `memory`, which it keeps alive."""
    from cuda.core import Buffer  # slow to import, and rarely needed
    from cuda.core.utils import StridedMemoryView

    with memory.device.current():
        buffer = Buffer.from_handle(memory.address, memory.size, owner=memory)
        return StridedMemoryView.from_buffer(buffer, shape, dtype=dtype)


@cache
def _pool(device: Device) -> Any:
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = device.ordinal
    pool = checked(driver.cuMemPoolCreate(properties))
    threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    checked(driver.cuMemPoolSetAttribute(pool, threshold, driver.cuuint64_t(_KEPT_BYTES)))
    return pool
