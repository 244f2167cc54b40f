from typing import Any

from harness.kernels.gemm.epilogue.arguments import epilogue_arguments
from harness.kernels.gemm.formats import format_of
from harness.kernels.gemm.groups.schedules import Extents, Schedule, grouping_defines, schedule_of
from harness.spec import (
    UP,
    A,
    B,
    D,
    DeviceSpec,
    Kernel,
    Launch,
    Problem,
    TensorMap,
    Workspace,
    ceil_div,
)
from harness.spec.operands import Operand

NEEDS_HOPPER = True


def _defines(problem: Problem) -> dict[str, str]:
    schedule = schedule_of(problem)

    def loaded(operand: Operand, most_rows: str) -> str:
        if operand == schedule.gathered:
            return f"gemm::Gathered<Stored{operand.name}>"
        return f"gemm::Boxed<Stored{operand.name},{schedule.place_type(operand)},{most_rows}>"

    return grouping_defines(problem) | {
        "QUANTISATION": format_of(problem).cuda_type,
        "LOADED_A": loaded(A, "A_BOX"),
        "LOADED_B": loaded(B, "128"),
    }


EXTRA_DEFINES = _defines


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    schedule, cluster = schedule_of(problem), kernel.CLUSTER_M * kernel.CLUSTER_N
    tile = Extents(
        kernel.CLUSTER_M * kernel.TILE_M, kernel.CLUSTER_N * kernel.TILE_N, kernel.BLOCK_K
    )
    format = format_of(problem)
    workers = min(schedule.most_tiles(tile), device.clusters_that_fit(cluster))

    def tensor_map(operand: Operand, *box: int) -> TensorMap | None:
        if operand == schedule.gathered or operand not in problem.operands.keys() & format.mapped:
            return None
        axes = schedule.map_axes(operand)
        return TensorMap(operand, (box[0], box[1]), 128, batch=axes, tf32=problem.numerics.tf32)

    def array(operand: Operand) -> object:
        return (
            _gathered(problem, operand) if operand == schedule.gathered else schedule.place(operand)
        )

    args = {
        "schedule": schedule.arguments(tile, workers),
        "dealing": _dealing(schedule, tile, workers, kernel),
        "arrays": {"a": array(A), "b": array(B)} | format.arrays(),
        "epilogue": epilogue_arguments(problem),
        "a": tensor_map(A, kernel.A_BOX_ROWS, kernel.A_BOX_K),
        "b": tensor_map(B, kernel.B_BOX_ROWS, kernel.B_BOX_K),
        "up": tensor_map(UP, kernel.B_BOX_ROWS, kernel.B_BOX_K),
        "d_map": TensorMap(D, (16, 64), swizzle=128) if kernel.TMA_STORES else None,
    }
    blocks = workers * cluster
    return [Launch("grouped", blocks, kernel.THREADS, args, kernel.SHARED_BYTES, cluster, True)]


def _dealing(
    schedule: Schedule[Any], tile: Extents, workers: int, kernel: Kernel
) -> dict[str, object]:
    """Two rings' worth of steps take longer than block 0 does to set the counter."""
    fixed_turns = ceil_div(2 * kernel.SLOTS, schedule.fewest_steps(tile))
    count = max(0, schedule.most_tiles(tile) - fixed_turns * workers)
    tickets = {"counter": Workspace(8, "tickets") if count else None, "count": count}
    return {"fixed_turns": fixed_turns, "tickets": tickets}


def _gathered(problem: Problem, operand: Operand) -> dict[str, object]:
    matrix = problem.operands[operand]
    line, size = matrix.rows if matrix.is_column_major else matrix.cols, matrix.dtype.size
    sizes = {"pitch_bytes": matrix.pitch * size, "line_bytes": line * size}
    return {"data": operand, "sources": Operand.SOURCES, **sizes}
