"""The expert layer as a family: its configuration is the tiles of its first two GEMMs."""

from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from harness.kernels.building import steps_of
from harness.kernels.experts.passes import Gemm, Layer
from harness.kernels.family import Column, Columns, Config, KernelFamily
from harness.kernels.grouped.family import TILES, GroupedFamily
from harness.kernels.portable.family import PortableFamily
from harness.kernels.repacking import after_repacking, with_copies
from harness.spec import DeviceSpec, Problem
from harness.spec.aspects.experts import ExpertGradients, Experts
from harness.spec.program import Step

_FAMILIES: tuple[KernelFamily[Any], ...] = (GroupedFamily(), PortableFamily())
_RIVALS = 4  # of each GEMM's likeliest tile, that `tune` tries
_SMALL_KERNEL_MICROSECONDS = 3


@dataclass(frozen=True)
class ExpertLayer(Config):
    """Each is a place in the grouped kernel's `TILES`, from 1, or 0 for the cost model's choice."""

    kernel = "experts"
    first: int = 0
    second: int = 0

    def __str__(self) -> str:
        tiles = (
            TILES[n - 1] if 0 < n <= len(TILES) else "grouped" for n in (self.first, self.second)
        )
        return "route + {} + {} + combine".format(*tiles)


class _Chosen(NamedTuple):
    gemm: Gemm
    family: KernelFamily[Any]
    times: dict[Config, float]  # of all that can run it, the least first

    def config(self, place: int) -> Config:
        return TILES[place - 1] if place else next(iter(self.times))


class ExpertsFamily(KernelFamily[ExpertLayer]):
    config_type = ExpertLayer
    uses_tma = False  # each of its GEMMs copies what it must

    def declines(self, problem: Problem, device: DeviceSpec) -> str | None:
        return None if isinstance(problem.grouping, Experts) else "it is no expert layer"

    def configs(self, problem: Problem) -> Columns[ExpertLayer]:
        return Columns([ExpertLayer()])

    def cost(
        self, problem: Problem, of: Columns[ExpertLayer], device: DeviceSpec, m: Column,
        sms_only: bool = False,
    ) -> Column:  # fmt: skip
        return np.array([
            sum(_SMALL_KERNEL_MICROSECONDS if isinstance(part, str) else part.times[tile]
                for part, tile in _with_tiles(problem, config, device))
            for config in of.configs
        ])  # fmt: skip

    def sum_order(self, problem: Problem, config: ExpertLayer) -> Hashable:
        return config

    def plan(self, problem: Problem, config: ExpertLayer, device: DeviceSpec) -> list[Step]:
        def steps_for(job: tuple[_Chosen | str, Any]) -> list[Step]:
            part, tile = job
            if isinstance(part, str):
                own_problem = problem if part == "gate_gradient" else _only_routing(problem)
                return steps_of(f"experts/{part}", own_problem, device)
            own = with_copies(part.family, part.gemm.problem, tile, device)
            return [step.redirected(part.gemm.places) for step in own]

        jobs = list(_with_tiles(problem, config, device))
        with ThreadPoolExecutor(len(jobs)) as pool:  # so that its kernels compile side by side
            return [*chain.from_iterable(pool.map(steps_for, jobs))]

    def tunings(
        self, problem: Problem, config: ExpertLayer, device: DeviceSpec
    ) -> list[ExpertLayer]:
        first, second = (places[1 : 1 + _RIVALS] for places in _places(problem, device))
        return [config, *(ExpertLayer(n, 0) for n in first), *(ExpertLayer(0, n) for n in second)]

    def offers(self, problem: Problem, config: ExpertLayer, device: DeviceSpec) -> bool:
        first, second = _places(problem, device)
        return config.first in (0, *first) and config.second in (0, *second)

    def facts(self, problem: Problem, config: ExpertLayer, device: DeviceSpec) -> dict[str, str]:
        tiles = (tile for _, tile in _with_tiles(problem, config, device) if tile)
        return {f"GEMM {number}": str(tile) for number, tile in enumerate(tiles, 1)}


def _only_routing(problem: Problem) -> Problem:
    """Without what `route` and `combine` do not read, and would otherwise be compiled for."""
    return problem.replace(a=problem.d, b=problem.d, operations=())


@lru_cache(64)
def _parts(problem: Problem, device: DeviceSpec) -> list[_Chosen | str]:
    def chosen(gemm: Gemm) -> _Chosen:
        aligned = after_repacking(gemm.problem)
        family = next(x for x in _FAMILIES if not x.declines(aligned, device))
        configs = family.configs(aligned)
        times = family.cost(aligned, configs, device, aligned.m)
        return _Chosen(gemm, family, {configs.configs[i]: times[i] for i in np.argsort(times)})

    layer = Layer(problem, device)
    parts = layer.backward() if isinstance(problem.grouping, ExpertGradients) else layer.forward()
    return [
        part if isinstance(part, str) else chosen(part)
        for part in parts
        if isinstance(part, str) or part.problem.d.size
    ]


def _with_tiles(
    problem: Problem, config: ExpertLayer, device: DeviceSpec
) -> Iterator[tuple[_Chosen | str, Any]]:
    places = iter((config.first, config.second))
    for part in _parts(problem, device):
        yield part, None if isinstance(part, str) else part.config(next(places, 0))


def _places(problem: Problem, device: DeviceSpec) -> list[list[int]]:
    """For each of the first two GEMMs, those of the tiles that can run it, the likeliest first."""
    gemms = [part for part in _parts(problem, device) if not isinstance(part, str)]
    places = [[TILES.index(x) + 1 for x in gemm.times if x in TILES] for gemm in gemms]
    return [*places, [], []][:2]
