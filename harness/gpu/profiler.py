"""Tells a profiler which launches to look at."""

from collections.abc import Iterator
from contextlib import contextmanager

from cuda.bindings import driver

from harness.gpu.calls import checked


@contextmanager
def profiled() -> Iterator[None]:
    checked(driver.cuProfilerStart())
    try:
        yield
    finally:
        driver.cuProfilerStop()
