"""The grouped kernel's configurations."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cache

from harness.kernels.family import Column, Columns, KernelFamily
from harness.kernels.gemm.family import TileConfig, Traits, in_runs
from harness.kernels.gemm.formats import FORMATS
from harness.kernels.gemm.groups.schedules import SCHEDULES, schedule_of
from harness.kernels.grouped import cost
from harness.spec import A, B, DeviceSpec, Problem
from harness.spec.aspects.aspect import SINGLE
from harness.spec.aspects.block_scales import BLOCK
from harness.spec.aspects.packed_weights import ROWS, PackedWeights
from harness.spec.aspects.row_groups import RowGroups
from harness.spec.dtypes import FP32
from harness.spec.operands import Operand
from harness.spec.program import Step
from harness.spec.tensor_map import MOST_BATCH_AXES


@dataclass(frozen=True)
class Grouped(TileConfig):
    kernel = "grouped"
    cluster_m: int = 1
    cluster_n: int = 1
    grain: int = 0
    a_box: int = 64

    def __str__(self) -> str:
        return self.in_words(
            f"in steps of {self.grain} rows" * bool(self.grain),
            f"cluster {self.cluster_m}x{self.cluster_n}" * (self.cluster_m * self.cluster_n > 1),
        )


_CLUSTERS = (1, 1), (2, 1), (1, 2)
_FOR_PACKED = (
    *(Grouped(128, rows, 1, swapped=1, half_ring=1, a_box=16) for rows in (8, 16, 32)),
    *(Grouped(256, rows, 2, swapped=1, a_box=16) for rows in (16, 32, 64)),
    *(Grouped(256, 128, 2, 1, beside, swapped=1, a_box=32) for beside in (1, 2)),
)
TILES = (
    *(Grouped(16, n, 1, half_ring=1) for n in (64, 96, 128)),
    *(Grouped(32, n, 1, half_ring=1) for n in (64, 128)),
    *(Grouped(64, n, 1, half_ring=1, a_box=32) for n in (64, 128)),
    Grouped(64, 256, 1, a_box=32),
    *(Grouped(128, n, 2, m, beside) for n in (64, 128, 192, 256) for m, beside in _CLUSTERS),
    *(Grouped(256, 128, 2, m, beside, a_box=128) for m, beside in ((1, 1), (1, 2))),
    Grouped(128, 256, 2, 1, 2, grain=32, a_box=32, swapped=1),
    Grouped(16, 256, 1),
    *_FOR_PACKED,
)  # fmt: skip


class GroupedFamily(KernelFamily[Grouped]):
    config_type = Grouped

    def declines(self, problem: Problem, device: DeviceSpec) -> str | None:
        grouping = problem.grouping
        if grouping == SINGLE or type(grouping) not in SCHEDULES:
            return "our grouped kernel takes only batches and groups"
        if type(own := problem.quantisation) not in FORMATS:
            return f"our grouped kernel takes no product {own}"
        if isinstance(own, PackedWeights) and own.up_row % ROWS:
            return f"the up weights do not start on a block of {ROWS} rows"
        if not device.is_hopper:
            return f"our grouped kernel needs Hopper, and this is an {device.name}"
        is_full_fp32 = problem.dtype == FP32 and not problem.numerics.tf32
        if is_full_fp32 or (problem.dtype.size != 2 and schedule_of(problem).column_major):
            return f"our grouped kernel takes no {problem.dtype} product {grouping}"
        if problem.k == 0 or len(problem.d.batch) > MOST_BATCH_AXES:
            return f"TMA cannot map an empty K, or more than {MOST_BATCH_AXES} batch axes"
        return None

    def configs(self, problem: Problem) -> Columns[Grouped]:
        narrows = isinstance(problem.grouping, RowGroups) and problem.dtype.size == 2
        traits, gathered = Traits.of(problem), schedule_of(problem).gathered
        if isinstance(problem.quantisation, PackedWeights):
            return _for_packed(traits.weights, gathered)
        return _suitable(traits, narrows, gathered, Operand.SCALE_D in problem.operands)

    def cost(
        self, problem: Problem, of: Columns[Grouped], device: DeviceSpec, m: Column,
        sms_only: bool = False,
    ) -> Column:  # fmt: skip
        return cost.microseconds(problem, of, device)

    def sum_order(self, problem: Problem, config: Grouped) -> Hashable:
        return in_runs(1)

    def plan(self, problem: Problem, config: Grouped, device: DeviceSpec) -> list[Step]:
        steps = super().plan(problem, config, device)
        # Whether ptxas can share registers among wgmmas of several widths is a matter of luck.
        # If not, it serialises them (note C7511), which costs more than narrowing gains.
        if config.grain and any(step.kernel.notes for step in steps):
            return super().plan(problem, replace(config, swapped=0, grain=0, a_box=64), device)
        return steps

    def facts(self, problem: Problem, config: Grouped, device: DeviceSpec) -> dict[str, str]:
        return {"tile": config.tile_in_words()}


@cache
def _suitable(
    traits: Traits, narrows: bool, gathered: Operand | None, quantises: bool
) -> Columns[Grouped]:
    def suits(config: Grouped) -> bool:
        shared = A if config.cluster_n > 1 else B if config.cluster_m > 1 else None
        if (gathered is not None and gathered == shared) or not config.loads(traits):
            return False
        if config.grain and not narrows:
            return False
        if traits.weights > 1 and traits.b_column_major and config.block_n % 128:
            return False
        if quantises and config.block_n != 2 * BLOCK:
            return False
        most = 96 if config.half_ring else 128 if traits.has_c else 192
        return config.accumulators(traits) <= most

    return Columns(tuple(x for x in TILES if x not in _FOR_PACKED and suits(x)))


@cache
def _for_packed(weights: int, gathered: Operand | None) -> Columns[Grouped]:
    def suits(config: Grouped) -> bool:
        has_both_sums = weights == 1 or config.block_m == 128 * config.consumers
        return has_both_sums and (gathered is None or config.cluster_n == 1)

    return Columns(tuple(filter(suits, _FOR_PACKED)))
