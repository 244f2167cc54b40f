"""The skinny kernel's configurations, and what each costs."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import compress, product

import numpy as np

from harness.kernels.family import Column, Columns
from harness.kernels.gemm import cost
from harness.kernels.gemm.cost_constants import Constants
from harness.kernels.gemm.dependent_launch import AT_ONCE, BY_THE_RING
from harness.kernels.gemm.family import WIDTHS, TileConfig, TileFamily, Traits, in_runs
from harness.kernels.gemm.mainloop import pipeline
from harness.spec import DeviceSpec, Problem, ceil_div
from harness.spec.arithmetic import round_up

_SIDES = [(16, 0), (32, 0), (64, 0), (128, 0), (192, 0), (64, 1), (128, 1), (192, 1)]  # swapped?
# For each number of splits, then of consumers. Adding up the inboxes takes registers too.
_MOST_ACCUMULATORS = {
    **dict.fromkeys((1, 2), (192, 128, 80)),
    **dict.fromkeys((3, 4), (128, 112, 64)),
    **dict.fromkeys((6, 8), (80, 80, 48)),
}
_FEWEST_SLOTS = 4


@dataclass(frozen=True)
class Skinny(TileConfig):
    kernel = "skinny"
    splits: int = 1

    @property
    def cuts_k(self) -> bool:
        return self.splits > 1

    def __str__(self) -> str:
        return self.in_words(f"K split {self.splits} ways" * (self.splits > 1))


class SkinnyFamily(TileFamily[Skinny]):
    config_type = Skinny

    def candidates(self, traits: Traits) -> Iterator[Skinny]:
        built: list[Skinny] = []
        lead = BY_THE_RING if traits.scale_sharing else AT_ONCE
        for (rows, swapped), width, splits in product(_SIDES, WIDTHS, _MOST_ACCUMULATORS):
            whole = Skinny(rows, width, ceil_div(rows, 64), splits, swapped=swapped)
            most = _MOST_ACCUMULATORS[splits][whole.consumers - 1]
            if whole.loads(traits) and whole.accumulators(traits) + 32 * traits.has_c <= most:
                built += [whole, replace(whole, half_ring=1, lead_us=lead)]
        slots, shared_bytes = ring(traits, of := Columns(built))
        return compress(built, (slots >= _FEWEST_SLOTS) & (shared_bytes <= pipeline.budget(of)))

    def work(
        self, problem: Problem, of: Columns[Skinny], device: DeviceSpec, m: Column
    ) -> cost.Work:
        return cost.whole_tiles(problem, of, device, m, splits=of.splits)

    def microseconds(
        self, problem: Problem, of: Columns[Skinny], work: cost.Work, c: Constants
    ) -> Column:
        slots = ring(Traits.of(problem), of).slots
        # With half a ring, a second wave need not wait for the first: it shares the SMs.
        shared = 1 + c.crowding + (1 - c.crowding) * (work.waves - 1)
        shares_sms = (of.half_ring > 0) & (work.rounds == 2)
        rounds = np.where(shares_sms, shared, work.rounds)
        outputs = cost.million_outputs(of, work)
        sending = c.exchange * outputs + c.exchange_column * of.block_n
        exchange = c.cluster_sum * (of.splits > 1) + sending * (1 - 1 / of.splits)
        return (
            cost.microseconds(problem, of, work, slots, rounds, c)
            + c.skinny_launch
            + cost.other_matrices(problem, of, work, each_subtile=0.5)  # it fetches one at a time
            + c.short_tile * (of.block_m < 64)
            + (work.rounds - 1) * c.skinny_restart * ~shares_sms
            + work.rounds * (c.skinny_store * outputs + exchange)
        )

    def sum_order(self, problem: Problem, config: Skinny) -> Hashable:
        return in_runs(config.splits)

    def offers(self, problem: Problem, config: Skinny, device: DeviceSpec) -> bool:
        steps = ceil_div(problem.k * problem.dtype.size, 128)
        return super().offers(problem, config, device) and config.splits <= steps

    def kind(self, config: Skinny) -> Hashable:
        return replace(config, block_n=0, splits=min(config.splits, 3))

    def tunings(self, problem: Problem, config: Skinny, device: DeviceSpec) -> list[Skinny]:
        return [config, *self.with_other_leads(config)]


def ring(traits: Traits, of: Columns[Skinny]) -> pipeline.Ring:
    """Follows `Shared` in gemm/skinny.cuh, whose inboxes and store buffers lie over the slots."""
    slot, strips = pipeline.slot_bytes(traits, of), ceil_div(of.block_m, 16)
    overrun, most = np.maximum(0, 64 * 128 - slot), np.clip(160 * 1024 // slot, 9, 32)
    books = strips * (pipeline.prefetched_bytes(traits, of) + pipeline.BARRIER)
    room = pipeline.budget(of) - overrun - books - pipeline.barrier_bytes(most)
    slots = np.minimum(most, room // slot)
    inboxes = ceil_div(strips, of.splits) * np.maximum(of.splits - 1, 1) * 16 * of.block_n * 4
    overlaid = np.maximum(slots * slot + overrun, strips * pipeline.STORE_BUFFER + inboxes)
    rest = books + pipeline.barrier_bytes(slots)
    return pipeline.Ring(slots, round_up(round_up(overlaid, 1024) + rest, 1024))
