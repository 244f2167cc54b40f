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
from harness.kernels.grouped.family import Grouped, GroupedFamily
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
    """None leaves a GEMM's tile to the cost model."""

    kernel = "experts"
    first: Grouped | None = None
    second: Grouped | None = None

    def __str__(self) -> str:
        return f"route + {self.first or 'grouped'} + {self.second or 'grouped'} + combine"


class _Chosen(NamedTuple):
    gemm: Gemm
    family: KernelFamily[Any]
    times: dict[Config, float]  # of all that can run it, the least first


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
        first, second = (tiles[1 : 1 + _RIVALS] for tiles in _tiles(problem, device))
        return [config, *map(ExpertLayer, first), *(ExpertLayer(None, tile) for tile in second)]

    def offers(self, problem: Problem, config: ExpertLayer, device: DeviceSpec) -> bool:
        first, second = _tiles(problem, device)
        return config.first in (None, *first) and config.second in (None, *second)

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
    tuned = iter((config.first, config.second))
    for part in _parts(problem, device):
        yield part, None if isinstance(part, str) else next(tuned, None) or next(iter(part.times))


def _tiles(problem: Problem, device: DeviceSpec) -> list[list[Grouped]]:
    """For each of the first two GEMMs, the tiles that can run it, the likeliest first."""
    gemms = [part for part in _parts(problem, device) if not isinstance(part, str)]
    tiles = [[x for x in gemm.times if isinstance(x, Grouped)] for gemm in gemms]
    return [*tiles, [], []][:2]
