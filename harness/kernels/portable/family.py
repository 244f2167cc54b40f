"""The portable kernel has one configuration, which is for where no other family can run."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from harness.kernels.family import Column, Columns, Config, KernelFamily
from harness.kernels.gemm.formats import FORMATS
from harness.kernels.gemm.groups.schedules import SCHEDULES
from harness.spec import DeviceSpec, Problem

_FLOPS_A_MICROSECOND, _LAUNCH_MICROSECONDS = 2e7, 5


@dataclass(frozen=True)
class Portable(Config):
    kernel = "portable"

    def __str__(self) -> str:
        return "portable kernel, without tensor cores"


class PortableFamily(KernelFamily[Portable]):
    config_type = Portable
    uses_tma, is_last_resort = False, True

    def declines(self, problem: Problem, device: DeviceSpec) -> str | None:
        if type(problem.grouping) not in SCHEDULES or type(problem.quantisation) not in FORMATS:
            return f"our portable kernel takes no product {problem.aspects[-1]}"
        return None

    def configs(self, problem: Problem) -> Columns[Portable]:
        return Columns([Portable()])

    def cost(
        self, problem: Problem, of: Columns[Portable], device: DeviceSpec, m: Column,
        sms_only: bool = False,
    ) -> Column:  # fmt: skip
        work = max(problem.flops, 100 * problem.bytes_moved)
        return np.array([_LAUNCH_MICROSECONDS + work / _FLOPS_A_MICROSECOND]) + np.zeros_like(m)

    def sum_order(self, problem: Problem, config: Portable) -> Hashable:
        return config
