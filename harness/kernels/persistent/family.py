"""The persistent kernel's configurations, and what each costs."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar

import numpy as np

from harness.kernels.building import steps_of
from harness.kernels.family import Column, Columns
from harness.kernels.gemm import cost
from harness.kernels.gemm.cost_constants import Constants
from harness.kernels.gemm.dependent_launch import AT_ONCE
from harness.kernels.gemm.family import WIDTHS, TileConfig, TileFamily, Traits, in_runs
from harness.kernels.gemm.mainloop import pipeline
from harness.kernels.gemm.scheduler.partition import DATA_PARALLEL, SHORTEST_SPLIT, SPLIT_K
from harness.spec import DeviceSpec, Problem
from harness.spec.arithmetic import round_up
from harness.spec.program import Step

_TILES = [(64, 1), (128, 2), (192, 3), (256, 2)]  # rows, and consumers
_CLUSTERS = [(1, 1), (2, 1), (1, 2), (4, 1), (1, 4)]
_ZIGZAG_ROWS, _ZIGZAG_DEPTH = 1024, 2048
# Twice the longest ring. With fewer steps, a worker could draw a ticket before the counter is set.
_DYNAMIC_ROW_BYTES = 24 * 128
_SCHEDULER_BYTES = 192


@dataclass(frozen=True)
class Persistent(TileConfig):
    kernel = "persistent"
    cluster_m: int = 1
    cluster_n: int = 1
    schedule: int = DATA_PARALLEL
    lean: int = 0
    zigzag: int = 0

    @property
    def cluster(self) -> int:
        return self.cluster_m * self.cluster_n

    @property
    def cuts_k(self) -> bool:
        return self.schedule != DATA_PARALLEL or bool(self.zigzag)

    def __str__(self) -> str:
        return self.in_words(
            f"cluster {self.cluster_m}x{self.cluster_n}" * (self.cluster > 1),
            "split-K" * (self.schedule == SPLIT_K),
            "zigzag" * self.zigzag,
            "lean" * (self.lean and not self.half_ring),
        )


class PersistentFamily(TileFamily[Persistent]):
    config_type = Persistent
    UNMODELLED: ClassVar[dict[str, int]] = {"lead_us": 0, "zigzag": 0}

    def candidates(self, traits: Traits) -> Iterator[Persistent]:
        choices = product(_TILES, WIDTHS[3:], _CLUSTERS, (DATA_PARALLEL, SPLIT_K))
        for (rows, consumers), width, cluster, schedule in choices:
            if schedule == DATA_PARALLEL or max(cluster) <= 2:
                forms = _forms_of(Persistent(rows, width, consumers, *cluster, schedule))
                yield from (form for form in forms if _compiles(form, traits))

    def work(
        self, problem: Problem, of: Columns[Persistent], device: DeviceSpec, m: Column
    ) -> cost.Work:
        """Follows the plan's partition of the tiles."""
        work = cost.whole_tiles(problem, of, device, m, of.cluster_m, of.cluster_n)
        split = np.where(of.schedule == SPLIT_K, work.tiles % work.workers, 0)
        share = np.ceil(work.steps / (work.workers // np.maximum(split, 1)))
        share = np.maximum(share, SHORTEST_SPLIT) * (split > 0)
        splits_something = (of.schedule != SPLIT_K) | ((split > 0) & (share < work.steps))
        return work._replace(
            split_tiles=split,
            split_steps=share,
            rounds=np.ceil((work.tiles - split) / work.workers),
            is_sensible=work.is_sensible & splits_something,
        )

    def microseconds(
        self, problem: Problem, of: Columns[Persistent], work: cost.Work, c: Constants
    ) -> Column:
        slots = ring(Traits.of(problem), of).slots
        outputs = cost.million_outputs(of, work)
        partials = work.split_tiles * np.ceil(work.steps / np.maximum(work.split_steps, 1))
        reduction = c.reduce_launch + c.part_megabyte * partials * of.cluster * 4 * outputs
        reduction = reduction + c.reduce_after_cluster * (of.cluster > 1) + c.lean_split * of.lean
        return (
            cost.microseconds(problem, of, work, slots, work.rounds, c)
            + work.rounds * (c.between_tiles + outputs * _exposed_store(problem, of, work, c))
            + c.last_store * outputs
            + cost.other_matrices(problem, of, work, each_subtile=0.25)
            + (work.split_tiles > 0) * reduction
        )

    def plan(self, problem: Problem, config: Persistent, device: DeviceSpec) -> list[Step]:
        """Scheduling is no part of a configuration: `tune`, on an idle GPU, could not judge it."""
        is_dynamic = problem.k * problem.dtype.size >= _DYNAMIC_ROW_BYTES and not config.lean
        return steps_of(config.kernel, problem, device, config.knobs | {"DYNAMIC": int(is_dynamic)})

    def sum_order(self, problem: Problem, config: Persistent) -> Hashable:
        """Split-K and zigzag treat a tile by its place, so there the whole configuration counts."""
        return config if config.cuts_k else in_runs(1)

    def kind(self, config: Persistent) -> Hashable:
        return replace(config, block_n=0)

    def tunings(self, problem: Problem, config: Persistent, device: DeviceSpec) -> list[Persistent]:
        """Zigzag, where a later wave would fetch the operands from DRAM again.

        Untuned calls go without: the order of their sums must not depend on the tile.
        """
        is_large = min(problem.m, problem.n) >= _ZIGZAG_ROWS and problem.k >= _ZIGZAG_DEPTH
        config = replace(config, zigzag=int(is_large and self.waves(problem, config, device) > 1))
        return [config, *(self.with_other_leads(config) if config.lean else ())]


def ring(traits: Traits, of: Columns[Persistent]) -> pipeline.Ring:
    """Follows `Shared` in gemm/persistent.cuh."""
    staging = 4 * of.consumers * (pipeline.STORE_BUFFER + pipeline.prefetched_bytes(traits, of))
    alignment: Column = np.where(of.swapped, 16, 1024)
    staging, slot = round_up(staging, alignment), pipeline.slot_bytes(traits, of)
    staging += _SCHEDULER_BYTES
    slots = np.minimum(12, (pipeline.budget(of) - staging - pipeline.barrier_bytes(12)) // slot)
    return pipeline.Ring(
        slots, round_up(slots * slot + staging + pipeline.barrier_bytes(slots), 1024)
    )


def _forms_of(config: Persistent) -> Iterator[Persistent]:
    yield config
    if config.block_m > 64 and config.schedule == DATA_PARALLEL:
        yield replace(config, swapped=1)
    if config.block_m <= 128 and config.schedule == SPLIT_K:
        yield replace(config, lean=1, lead_us=2)
    if config.block_m == 64 and config.schedule == DATA_PARALLEL:
        # Two clusters of four would crowd one SM.
        yield replace(config, lean=1, lead_us=AT_ONCE, half_ring=int(config.cluster <= 2))


def _compiles(config: Persistent, traits: Traits) -> bool:
    if not config.loads(traits, config.cluster_m, config.cluster_n):
        return False
    registers = config.accumulators(traits)
    if traits.scale_sharing and (config.consumers == 3 or (config.lean and config.consumers > 1)):
        return False  # the warp that copies the scales would have too few registers
    if config.lean and config.consumers > 1:
        return registers <= 64 and not traits.has_c and traits.weights == 1
    if config.half_ring:
        return config.block_n <= 128
    most = {1: 192, 2: 128, 3: 88} if traits.has_c else {1: 192, 2: 200, 3: 100}
    return registers <= most[config.consumers]


def _exposed_store(
    problem: Problem, of: Columns[Persistent], work: cost.Work, c: Constants
) -> Column:
    """For each million outputs, given how many the spare registers hold back for the next tile."""
    is_costly = cost.is_costly(problem)
    accumulators = of.block_m * of.block_n / 128 / of.consumers
    spare = (np.where(of.consumers == 3, 112, 192) - accumulators) * (1 - of.lean)
    exposed = 1 - np.clip(spare / (accumulators if is_costly else accumulators / 2), 0, 1)
    outlasts_the_tile = c.costly_slices * is_costly / problem.weights / (1 + work.steps / 8)
    return c.unhidden_store * cost.epilogue_effort(problem, c) * exposed + outlasts_the_tile
