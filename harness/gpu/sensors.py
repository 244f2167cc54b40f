"""The driver's version, the clocks, the power and the energy, from NVML. It only reads."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import pynvml
from cuda.bindings import driver

from harness.gpu.calls import checked
from harness.gpu.device import Device

Reading = TypeVar("Reading")


def driver_version(device: Device) -> str | None:
    return _read(device, lambda _: pynvml.nvmlSystemGetDriverVersion())


def sm_clock_mhz(device: Device) -> int | None:
    return _read(device, lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM))


def power_watts(device: Device) -> float | None:
    """The average of the last second, so it says nothing of a burst."""
    return _read(device, lambda gpu: round(pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000))


def energy_joules(device: Device) -> float | None:
    """All that the card has used since the driver was loaded. NVML counts it in millijoules."""
    return _read(device, lambda gpu: pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000)


def power_limit_watts(device: Device) -> float | None:
    return _read(device, lambda gpu: pynvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000)


def _read(device: Device, read: Callable[[Any], Reading]) -> Reading | None:
    try:
        return read(_handle(device))
    except pynvml.NVMLError:  # containers and MIG slices often hide these
        return None


@cache
def _handle(device: Device) -> Any:
    pynvml.nvmlInit()
    # NVML ignores CUDA_VISIBLE_DEVICES, so its numbering is not the driver's.
    bus = checked(driver.cuDeviceGetPCIBusId(32, device.handle)).split(b"\0")[0]
    return pynvml.nvmlDeviceGetHandleByPciBusId(bus)
