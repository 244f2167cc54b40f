"""The configurations for one product with packed weights, and what each costs."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from harness.kernels.building import steps_of
from harness.kernels.family import Column, Columns, Hazard, KernelFamily
from harness.kernels.gemm.dependent_launch import AT_ONCE
from harness.kernels.gemm.family import TileConfig, in_runs
from harness.kernels.packed import cost
from harness.spec import DeviceSpec, Problem, ceil_div
from harness.spec.aspects.aspect import SINGLE
from harness.spec.aspects.packed_weights import DEPTH, PackedWeights
from harness.spec.program import Step


@dataclass(frozen=True)
class Packed(TileConfig):
    """It runs on the skinny kernel or, with no `splits`, on the persistent one."""

    kernel = "packed"
    splits: int = 0
    cluster_n: int = 1

    @property
    def cuts_k(self) -> bool:
        return self.splits > 1

    def __str__(self) -> str:
        return self.in_words(
            f"K split {self.splits} ways" * (self.splits > 1),
            "persistent" * (not self.splits),
            f"cluster 1x{self.cluster_n}" * (self.cluster_n > 1),
        )


def _candidates() -> Iterator[Packed]:
    for consumers, rows, splits in product((1, 2, 4), (8, 16, 32, 64, 128), (1, 2, 3, 4, 8)):
        shape = 64 * consumers, rows, consumers, splits
        if rows <= 64 or consumers == 2:
            yield Packed(*shape, swapped=1)
        if rows <= 64 and consumers <= 2:
            yield Packed(*shape, swapped=1, half_ring=1, lead_us=AT_ONCE)
    for (weights, rows), beside in product(
        ((128, 128), (128, 160), (128, 192), (128, 224), (256, 64), (256, 96), (256, 128)), (1, 2)
    ):
        yield Packed(weights, rows, 2, 0, beside, swapped=1)


_CONFIGS = Columns(tuple(_candidates()))


class PackedFamily(KernelFamily[Packed]):
    config_type = Packed

    def declines(self, problem: Problem, device: DeviceSpec) -> str | None:
        if not isinstance(problem.quantisation, PackedWeights) or problem.grouping != SINGLE:
            return "it is not one product with packed weights"
        return None if device.is_hopper and problem.k else "it needs Hopper, and a K"

    def configs(self, problem: Problem) -> Columns[Packed]:
        return _CONFIGS

    def cost(
        self, problem: Problem, of: Columns[Packed], device: DeviceSpec, m: Column,
        sms_only: bool = False,
    ) -> Column:  # fmt: skip
        return cost.microseconds(problem, of, device, m)

    def sum_order(self, problem: Problem, config: Packed) -> Hashable:
        return in_runs(max(config.splits, 1))

    def plan(self, problem: Problem, config: Packed, device: DeviceSpec) -> list[Step]:
        knobs = config.knobs
        if config.splits:
            del knobs["CLUSTER_N"]
            return steps_of("skinny", problem, device, knobs)
        del knobs["SPLITS"]
        return steps_of("persistent", problem, device, knobs | {"CLUSTER_M": 1})

    def offers(self, problem: Problem, config: Packed, device: DeviceSpec) -> bool:
        return config in _CONFIGS.configs and config.splits <= ceil_div(problem.k, DEPTH)

    def hazards(
        self, problem: Problem, config: Packed, steps: Sequence[Step], device: DeviceSpec
    ) -> tuple[Hazard, Hazard]:
        return config.hazards(problem, steps, device)

    def facts(self, problem: Problem, config: Packed, device: DeviceSpec) -> dict[str, str]:
        return {"tile": config.tile_in_words()}
