"""Configurations that between them synchronise in every way that a single product's kernel can."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from harness.kernels.family import Config
from harness.kernels.gemm.dependent_launch import AT_ONCE
from harness.kernels.gemm.scheduler.partition import SPLIT_K
from harness.kernels.persistent.family import Persistent
from harness.kernels.skinny.family import Skinny
from harness.ops.custom.steps import custom_steps
from harness.spec import DeviceSpec, Problem, ceil_div
from harness.spec.program import Step

CONFIGS = [
    Persistent(128, 256, 2, cluster_m=2, zigzag=1),
    Persistent(192, 192, 3, cluster_n=2, schedule=SPLIT_K),
    Persistent(256, 160, 2, cluster_m=4, swapped=1),
    Persistent(128, 128, 2, schedule=SPLIT_K, lean=1, lead_us=2),
    Persistent(64, 128, 1, half_ring=1, lean=1, lead_us=AT_ONCE),
    Skinny(128, 64, 2, splits=2, half_ring=1, lead_us=AT_ONCE),
    Skinny(192, 72, 3, splits=3, swapped=1, lead_us=2),
]


@dataclass(frozen=True)
class Production:
    """A configuration, as the lab's `Provider`."""

    config: Config
    planned_for: Callable[[DeviceSpec], DeviceSpec] = lambda device: device
    needs_hopper: bool = True

    @property
    def name(self) -> str:
        return str(self.config)

    @property
    def knobs(self) -> Mapping[str, int]:
        return {}

    def steps(self, problem: Problem, device: DeviceSpec) -> list[Step]:
        config = self.config
        if type(config) is Skinny:  # a split cannot be longer than K
            steps = max(1, ceil_div(problem.k * problem.dtype.size, 128))
            config = replace(config, splits=min(config.splits, steps))
        return custom_steps(problem, config, self.planned_for(device))
