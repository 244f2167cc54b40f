"""Streams, events and graphs."""

import weakref
from collections.abc import Callable

from cuda.bindings import driver

from harness.gpu.calls import checked


class Stream:
    def __init__(self) -> None:
        flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        self.handle = int(checked(driver.cuStreamCreate(flags)))
        weakref.finalize(self, driver.cuStreamDestroy, self.handle).atexit = False

    def synchronize(self) -> None:
        checked(driver.cuStreamSynchronize(self.handle))


class Event:
    def __init__(self) -> None:
        self._handle = checked(driver.cuEventCreate(0))
        weakref.finalize(self, driver.cuEventDestroy, self._handle).atexit = False

    def record(self, stream: Stream) -> None:
        checked(driver.cuEventRecord(self._handle, stream.handle))

    def microseconds_since(self, start: "Event") -> float:
        checked(driver.cuEventSynchronize(self._handle))
        return 1000 * checked(driver.cuEventElapsedTime(start._handle, self._handle))


class Graph:
    """What `enqueue` puts on the stream, recorded once, to be replayed with no host work."""

    def __init__(self, stream: Stream, enqueue: Callable[[], None]) -> None:
        self._stream = stream
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(driver.cuStreamBeginCapture(stream.handle, mode))
        try:
            enqueue()
        finally:
            captured = driver.cuStreamEndCapture(stream.handle)
        graph = checked(captured)
        self._executable = checked(driver.cuGraphInstantiate(graph, 0))
        weakref.finalize(self, driver.cuGraphExecDestroy, self._executable).atexit = False
        checked(driver.cuGraphDestroy(graph))
        checked(driver.cuGraphUpload(self._executable, stream.handle))

    def replay(self) -> None:
        checked(driver.cuGraphLaunch(self._executable, self._stream.handle))
