from harness.spec import A, D, DeviceSpec, Kernel, Launch, Problem, ceil_div
from harness.spec.tiling import row_tiles

OP = "repack"


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    x, out = (problem.a.T, problem.d.T) if problem.d.is_column_major else (problem.a, problem.d)
    strides: tuple[int, ...]
    if x.is_row_major and out.is_row_major and out.alignment >= 16:
        entry, count, rows, strides = (
            "repack",
            kernel.COUNT,
            1,
            (x.pitch, out.pitch),
        )
    else:
        entry, count, rows = "gather", 1, kernel.GATHER_ROWS
        strides = (x.row_stride, x.col_stride, out.row_stride, out.col_stride)
    grid, *tiles = row_tiles(x.rows, ceil_div(x.cols, count), kernel.THREADS, rows)
    args = (A, D, x.rows, x.cols, *strides, *tiles)
    return [Launch(entry, grid, kernel.THREADS, args, dependent=device.has_dependent_launch)]
