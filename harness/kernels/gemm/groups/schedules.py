"""What the scheduler of each grouping is given. Each class answers for the header of its name."""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from harness.kernels.gemm.epilogue.arguments import epilogue_defines
from harness.kernels.gemm.scheduler.tile_grid import group_rows
from harness.spec import OFFSETS, A, B, Problem, Unsupported, ceil_div
from harness.spec.aspects.aspect import Grouping
from harness.spec.aspects.batch import Batch
from harness.spec.aspects.depth_groups import DepthGroups
from harness.spec.aspects.row_groups import RowGroups
from harness.spec.matrix import Axis
from harness.spec.operands import Operand

_MOST_TILES = 2**31 - 2**16  # a kernel numbers them in 32 bits, and steps past the last
_SHARES = np.linspace(0.2, 1.8, 23)  # of the mean, that a router gives its experts

Own = TypeVar("Own", bound=Grouping)


class Extents(NamedTuple):
    """The outputs of a cluster's tile, and the depth of a step."""

    m: int
    n: int
    k: int


class Typical(NamedTuple):
    """The products that a cost model should expect."""

    products: float  # that are not empty
    rows: Any  # a few equally likely heights
    depth: float


class Schedule(ABC, Generic[Own]):
    gathers_along_k = False
    # TMA cannot start a box just anywhere along the contiguous dimension, so that is never ragged.
    row_major: tuple[Operand, ...] = ()
    column_major: tuple[Operand, ...] = ()

    def __init__(self, problem: Problem, grouping: Own) -> None:
        self.problem, self.grouping = problem, grouping

    @property
    @abstractmethod
    def cuda_type(self) -> str: ...

    @property
    def gathered(self) -> Operand | None:
        """The operand whose lines SOURCES picks."""
        return None

    def place_type(self, operand: Operand) -> str:
        """How a tile's boxes find their matrix: see boxed_tile.cuh."""
        return f"gemm::InBatch<{len(self.problem.operands[operand].batch)}>"

    def place(self, operand: Operand) -> dict[str, int]:
        batch = self.problem.operands[operand].batch
        return {"axes": sum(bool(axis.stride) << i for i, axis in enumerate(batch))}

    def map_axes(self, operand: Operand) -> tuple[Axis, ...]:
        return self.problem.operands[operand].batch

    @abstractmethod
    def most_rows_of_tiles(self, height: int) -> int:
        """In all the products, whatever the offsets hold."""

    def typical(self) -> Typical:
        return Typical(self.grouping.products, np.array([self.problem.m]), self.problem.k)

    def fewest_steps(self, tile: Extents) -> int:
        return max(1, ceil_div(self.problem.k, tile.k))

    def most_tiles(self, tile: Extents) -> int:
        tiles = self.most_rows_of_tiles(tile.m) * ceil_div(self.problem.n, tile.n)
        if tiles > _MOST_TILES:
            raise Unsupported(
                f"{tiles:,} tiles are more than one launch can number: split the call"
            )
        return tiles

    @abstractmethod
    def arguments(self, tile: Extents, workers: int) -> dict[str, object]: ...

    def _grid(self, tile: Extents, workers: int) -> dict[str, int]:
        down, across = ceil_div(self.problem.m, tile.m), ceil_div(self.problem.n, tile.n)
        rows = group_rows(down, workers, self.problem.weights * tile.n / tile.m)
        return {"down": down, "across": across, "group_rows": rows, "first": 0}

    def _offsets(self, length: int) -> dict[str, object]:
        ends = self.problem.operands[OFFSETS]
        return {"ends": OFFSETS, "stride": ends.col_stride, "groups": ends.cols, "length": length}


class Batches(Schedule[Grouping]):
    """It takes a single product too, as a batch with no axes."""

    @property
    def cuda_type(self) -> str:
        return f"gemm::Batches<TILE,{len(self.problem.d.batch)}>"

    def most_rows_of_tiles(self, height: int) -> int:
        return self.grouping.products * ceil_div(self.problem.m, height)

    def arguments(self, tile: Extents, workers: int) -> dict[str, object]:
        return {
            "grid": self._grid(tile, workers),
            "tiles": self.most_tiles(tile),
            "m": self.problem.m,
            "steps": self.fewest_steps(tile),
            "sizes": {str(i): axis.size for i, axis in enumerate(self.problem.d.batch)},
        }


class AlongM(Schedule[RowGroups]):
    row_major = (A,)

    @property
    def cuda_type(self) -> str:
        return "gemm::AlongM<TILE,ROW_GRAIN>"

    @property
    def gathered(self) -> Operand | None:
        return A if self.grouping.sources else None

    def typical(self) -> Typical:
        m, groups = self.problem.m, self.grouping.count
        count = groups * (1 - (1 - 1 / groups) ** m)
        return Typical(count, np.ceil(m / count * _SHARES - 0.5).clip(1, m), self.problem.k)

    def most_rows_of_tiles(self, height: int) -> int:
        started = min(self.grouping.count, self.problem.m)  # a group's first row starts a tile
        return started + (self.problem.m - started) // height

    def arguments(self, tile: Extents, workers: int) -> dict[str, object]:
        grid = self._grid(tile, workers)
        return {
            "offsets": self._offsets(self.problem.m),
            "across": grid["across"],
            "group_rows": grid["group_rows"],
            "steps": self.fewest_steps(tile),
            "zeroes_the_rest": int(self.grouping.zeroes_the_rest),
        }


class AlongK(Schedule[DepthGroups]):
    gathers_along_k = True
    column_major = (A, B)

    @property
    def cuda_type(self) -> str:
        return "gemm::AlongK<TILE>"

    @property
    def gathered(self) -> Operand | None:
        return self.grouping.gathered

    def typical(self) -> Typical:
        groups = self.grouping.count
        return Typical(groups, np.array([self.problem.m]), self.problem.k / groups)

    def place_type(self, operand: Operand) -> str:
        return "gemm::InStretch"

    def place(self, operand: Operand) -> dict[str, int]:
        return {}

    def fewest_steps(self, tile: Extents) -> int:
        return 1

    def map_axes(self, operand: Operand) -> tuple[Axis, ...]:
        # With a size of 1, the axis would count as broadcast.
        return (Axis(self.problem.k + 1, self.problem.operands[operand].col_stride),)

    def most_rows_of_tiles(self, height: int) -> int:
        return self.grouping.count * ceil_div(self.problem.m, height)

    def arguments(self, tile: Extents, workers: int) -> dict[str, object]:
        offsets = self._offsets(self.problem.k)
        return {"offsets": offsets, "grid": self._grid(tile, workers), "m": self.problem.m}


SCHEDULES: dict[type[Grouping], type[Schedule[Any]]] = {
    Grouping: Batches,
    Batch: Batches,
    RowGroups: AlongM,
    DepthGroups: AlongK,
}


def schedule_of(problem: Problem) -> Schedule[Any]:
    return SCHEDULES[type(problem.grouping)](problem, problem.grouping)


def grouping_defines(problem: Problem) -> dict[str, str]:
    return epilogue_defines(problem) | {
        "SCHEDULER": schedule_of(problem).cuda_type,
        "D_RANK": str(len(problem.d.batch)),
        "WITH_INTERLEAVED": str(int(problem.interleaved)),
    }
