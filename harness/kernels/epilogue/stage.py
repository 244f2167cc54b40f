from harness.spec import DeviceSpec, Kernel, Launch, Problem, ceil_div
from harness.spec.dtypes import FP32
from harness.spec.matmul_arguments import epilogue_argument, sums_of
from harness.spec.tiling import row_tiles


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    matrix, sums, ups = sums_of(problem, problem.d.dtype if kernel.NARROW_SUMS else FP32)
    grid, *tiles = row_tiles(problem.m, ceil_div(problem.n, 4), kernel.THREADS, 1)
    read = (sums if problem.k else None, ups if problem.k and problem.up else None)
    pitch = 2 * problem.n if kernel.STACKED else matrix.pitch
    args = (epilogue_argument(problem), *read, pitch, *tiles)
    return [Launch("finish", grid, kernel.THREADS, args)]
