"""Device memory for the lab."""

import ctypes
import weakref

from cuda.bindings import driver

from harness.gpu.calls import checked
from harness.gpu.stream import Stream


class Buffer:
    """Freed when the last reference goes."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.address = int(checked(driver.cuMemAlloc(max(size, 1))))
        weakref.finalize(self, driver.cuMemFree, self.address).atexit = False

    def fill(self, byte: int, stream: Stream) -> None:
        checked(driver.cuMemsetD8Async(self.address, byte, self.size, stream.handle))

    def write(self, data: bytes, stream: Stream) -> None:
        checked(driver.cuMemcpyHtoDAsync(self.address, data, len(data), stream.handle))
        stream.synchronize()

    def read(self, stream: Stream) -> bytes:
        host = ctypes.create_string_buffer(self.size)
        target = ctypes.addressof(host)
        checked(driver.cuMemcpyDtoHAsync(target, self.address, self.size, stream.handle))
        stream.synchronize()
        return host.raw


def copy(target: int, source: int, size: int, stream: int) -> None:
    checked(driver.cuMemcpyDtoDAsync(target, source, size, stream))
