"""What a kernel family answers for. Selection knows a family only through this."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from harness.kernels.building import steps_of
from harness.spec import DeviceSpec, Problem
from harness.spec.program import Step

Column = Any  # a NumPy array, with one value for each configuration


@dataclass(frozen=True)
class Config:
    """One way to build and launch a family's kernel. Its fields are the kernel's knobs."""

    kernel: ClassVar[str]  # the family's name, and its folder's

    @property
    def knobs(self) -> dict[str, int]:
        return {name.upper(): value for name, value in vars(self).items()}

    @property
    def cuts_k(self) -> bool:
        """If not, every sum walks the whole of K forwards, so its bits never depend on M."""
        return False


OwnConfig = TypeVar("OwnConfig", bound=Config)


class Columns(Generic[OwnConfig]):
    """Many configurations, whose attributes read as arrays, so that all are costed at once."""

    def __init__(self, configs: Sequence[OwnConfig]) -> None:
        self.configs = configs

    def __getattr__(self, name: str) -> Column:
        vars(self)[name] = column = np.array([getattr(c, name) for c in self.configs], float)
        return column


class Hazard(Flag):
    """How a launch that starts early can lose by it. docs/kernels.md has the measurements."""

    NONE = 0
    CROWDING = auto()  # the first SMs to come free take two blocks each, and the last get none
    EARLY_PREFETCH = auto()  # it competes with the launch before, which then evicts it


class KernelFamily(ABC, Generic[OwnConfig]):
    config_type: type[OwnConfig]
    # Raise it only when a stored configuration would mean something else: that voids users' tuning.
    revision: int = 1
    uses_tma: bool = True  # so an input that TMA cannot take is copied before its plan sees it
    is_last_resort: bool = False  # slower than cuBLASLt, and than any other family

    @abstractmethod
    def declines(self, problem: Problem, device: DeviceSpec) -> str | None:
        """Why it cannot run the problem, even on repacked inputs."""

    @abstractmethod
    def configs(self, problem: Problem) -> Columns[OwnConfig]: ...

    @abstractmethod
    def cost(
        self,
        problem: Problem,
        of: Columns[OwnConfig],
        device: DeviceSpec,
        m: Column,
        sms_only: bool = False,
    ) -> Column:
        """In microseconds; infinite where a configuration makes no sense on this problem.

        `m` stands for the problem's M. A column of several gives a row of times for each.
        `sms_only` asks for a second opinion, which cares only how well the SMs are filled.
        """

    @abstractmethod
    def sum_order(self, problem: Problem, config: OwnConfig) -> Hashable:
        """Configurations with equal orders, of any families, give the same bits."""

    def plan(self, problem: Problem, config: OwnConfig, device: DeviceSpec) -> list[Step]:
        """By default, that of the `stage.py` beside its kernel."""
        return steps_of(config.kernel, problem, device, config.knobs)

    def kind(self, config: OwnConfig) -> Hashable:
        """`tune` tries the best of each kind, since the costs err alike within one."""
        return config

    def tunings(self, problem: Problem, config: OwnConfig, device: DeviceSpec) -> list[OwnConfig]:
        """The forms of it that cost the same on paper, the likeliest first."""
        return [config]

    def offers(self, problem: Problem, config: OwnConfig, device: DeviceSpec) -> bool:
        """Whether it is among `configs` or their `tunings`, and can run whatever M is."""
        return config in self.configs(problem).configs

    def hazards(
        self, problem: Problem, config: OwnConfig, steps: Sequence[Step], device: DeviceSpec
    ) -> tuple[Hazard, Hazard]:
        """Those that it makes for the next GEMM, and those that it suffers from the one before."""
        return Hazard.CROWDING, Hazard.NONE

    def box_rows(self, steps: Sequence[Step]) -> int:
        """Between two multiples of this, a plan changes with M only in M itself."""
        return 1

    def facts(self, problem: Problem, config: OwnConfig, device: DeviceSpec) -> dict[str, str]:
        """For `explain`."""
        return {}
