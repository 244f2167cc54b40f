"""The configurations of the production kernels, and which of them suit a problem."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from harness.spec.arithmetic import ceil_div
from harness.spec.division import SCHEDULES, STREAM_K
from harness.spec.problem import Problem

SHARED_RING_KIB, WHOLE_RING_KIB = 108, 226  # two launches to an SM, or one


@dataclass(frozen=True)
class Config:
    """The fields after `kernel` are its knobs."""

    kernel: str
    block_m: int
    block_n: int
    consumers: int
    cluster_m: int = 1
    cluster_n: int = 1
    schedule: int = 0
    splits: int = 1
    swapped: int = 0
    ring_kib: int = WHOLE_RING_KIB

    @property
    def knobs(self) -> dict[str, int]:
        own = _KNOBS[self.kernel]
        return {
            name.upper(): getattr(self, name) for name in ("block_m", "block_n", "consumers", *own)
        }

    def stored(self) -> dict[str, int | str]:
        return asdict(self)

    @staticmethod
    def from_stored(stored: Mapping[str, Any] | None) -> "Config | None":
        return Config(**stored) if stored else None

    def __str__(self) -> str:
        cluster = self.cluster_m * self.cluster_n > 1
        words = [
            f"{self.kernel} {self.block_m}x{self.block_n}",
            "swapped" * self.swapped,
            f"cluster {self.cluster_m}x{self.cluster_n}" * cluster,
            SCHEDULES[self.schedule] * bool(self.schedule),
            f"K split {self.splits} ways" * (self.splits > 1),
            "half ring" * (self.ring_kib == SHARED_RING_KIB),
        ]
        return ", ".join(filter(None, words))


_KNOBS = {
    "persistent": ("cluster_m", "cluster_n", "schedule", "ring_kib"),
    "skinny": ("splits", "swapped", "ring_kib"),
}


class Traits(NamedTuple):
    """What of a problem, apart from its sizes, rules configurations out."""

    promotes: bool
    gated: bool
    a_column_major: bool
    b_column_major: bool
    has_c: bool

    @staticmethod
    def of(problem: Problem) -> "Traits":
        promotes = problem.dtype.size == 1 and not problem.fast_accum
        return Traits(
            promotes,
            bool(problem.up),
            problem.a.is_column_major,
            problem.b.is_column_major,
            bool(problem.c),
        )


@cache
def all_configs(traits: Traits) -> tuple[Config, ...]:
    return tuple(config for config in _every_config() if _compiles(config, traits))


def _every_config() -> Iterator[Config]:
    widths = range(8, 257, 8)
    for (rows, consumers), width in product([(64, 1), (128, 2), (192, 3), (256, 2)], widths[3:]):
        for cluster, schedule in product([(1, 1), (2, 1), (1, 2)], range(len(SCHEDULES))):
            yield Config("persistent", rows, width, consumers, *cluster, schedule)
            if rows == 64 and width <= 128 and schedule != STREAM_K:
                yield Config(
                    "persistent", rows, width, 1, *cluster, schedule, ring_kib=SHARED_RING_KIB
                )
    sides = [(16, 0), (32, 0), (64, 0), (128, 0), (192, 0), (64, 1), (128, 1)]
    for (rows, swapped), width, splits in product(sides, widths, (1, 2, 3, 4, 6, 8)):
        for ring in (SHARED_RING_KIB, WHOLE_RING_KIB):
            consumers = ceil_div(rows, 64)
            yield Config("skinny", rows, width, consumers, 1, 1, 0, splits, swapped, ring)


def _compiles(config: Config, traits: Traits) -> bool:
    """With no spill. The tests hold this against the compiler."""
    tile_m, weights = (
        (config.block_n, config.block_m) if config.swapped else (config.block_m, config.block_n)
    )
    tile_n = weights // 2 if traits.gated else weights
    shares = (
        (tile_m, config.cluster_n, traits.a_column_major),
        (tile_n, config.cluster_m, traits.b_column_major),
    )
    if tile_n % 8 or any(rows % (8 * n) for rows, n, column_major in shares if not column_major):
        return False
    wgmmas = ceil_div(config.block_m, 64 * config.consumers)
    registers = (wgmmas + traits.promotes) * config.block_n // 2
    if config.kernel == "persistent":
        return registers <= {1: 192, 2: 128 if traits.has_c else 200, 3: 100}[config.consumers]
    slot_kib = (config.block_m + config.block_n) / 8
    return (
        registers <= {1: 192, 2: 128, 3: 80}[config.consumers] and 4 * slot_kib <= config.ring_kib
    )
