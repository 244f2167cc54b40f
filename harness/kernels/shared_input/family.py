"""The skinny and the persistent kernel's configurations, for products that share an input."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.kernels.building import steps_of
from harness.kernels.family import Column, Columns
from harness.kernels.gemm.cost import Work
from harness.kernels.gemm.cost_constants import Constants
from harness.kernels.gemm.family import TileFamily, Traits
from harness.kernels.persistent.family import Persistent, PersistentFamily
from harness.kernels.shared_input.products import joined, rounds_for
from harness.kernels.skinny.family import Skinny, SkinnyFamily
from harness.spec import DeviceSpec, Problem
from harness.spec.aspects.shared_input import SharedInput
from harness.spec.program import Step


@dataclass(frozen=True)
class SharedSkinny(Skinny):
    kernel = "shared skinny"


@dataclass(frozen=True)
class SharedPersistent(Persistent):
    kernel = "shared persistent"


class _SharingInput(TileFamily[Any]):
    """It stands before the family of the kernel that it runs."""

    def declines(self, problem: Problem, device: DeviceSpec) -> str | None:
        if not isinstance(problem.grouping, SharedInput):
            return "its products share no input"
        return super().declines(joined(problem), device)

    def work(self, problem: Problem, of: Columns[Any], device: DeviceSpec, m: Column) -> Work:
        """No tile has columns of two products."""
        work: Work = super().work(joined(problem), of, device, m)  # type: ignore[safe-super]
        down, width = np.ceil(m / of.tile_m / work.cluster_m), of.tile_weights * work.cluster_n
        tiles = [down * np.ceil(product.n / width) for product in problem.side_by_side]
        has_room = work.is_sensible & (work.workers >= len(tiles))
        rounds = rounds_for(tiles, work.workers)
        return work._replace(tiles=sum(tiles), rounds=rounds, is_sensible=has_room)

    def microseconds(self, problem: Problem, of: Columns[Any], work: Work, c: Constants) -> Column:
        return super().microseconds(joined(problem), of, work, c)  # type: ignore[safe-super]

    def tunings(self, problem: Problem, config: Any, device: DeviceSpec) -> list[Any]:
        return [config]

    def plan(self, problem: Problem, config: Any, device: DeviceSpec) -> list[Step]:
        knobs = {name: x for name, x in config.knobs.items() if name not in ("SCHEDULE", "ZIGZAG")}
        return steps_of("shared_input", problem, device, knobs)


class SharedSkinnyFamily(_SharingInput, SkinnyFamily):
    config_type = SharedSkinny

    def candidates(self, traits: Traits) -> Iterator[SharedSkinny]:
        return (SharedSkinny(**vars(config)) for config in super().candidates(traits))


class SharedPersistentFamily(_SharingInput, PersistentFamily):
    config_type = SharedPersistent

    def candidates(self, traits: Traits) -> Iterator[SharedPersistent]:
        every = super().candidates(traits)
        return (SharedPersistent(**vars(config)) for config in every if not config.cuts_k)
