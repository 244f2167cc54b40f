"""Turns the driver's status codes into errors."""

from typing import Any

from cuda.bindings import driver

from harness.spec.errors import InputError, KernelError


class DriverError(KernelError):
    """The driver refused a call. After a kernel's fault it refuses all, until the process ends."""


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a `cuda.bindings` call, which returns its status first."""
    status = result[0]
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise InputError("the GPU is out of memory: use a smaller size, or free the GPU")
    if status:
        description = driver.cuGetErrorString(status)[1] or b"unknown error"
        raise DriverError(f"{description.decode()} ({status.name})")
    return result[1] if len(result) == 2 else result[1:]
