from harness.kernels.batch_of_blocks import batch_of_blocks
from harness.kernels.row_tiles import row_tiles
from harness.spec import A, D, DeviceSpec, Kernel, Launch, Problem, ceil_div
from harness.spec.epilogue.operation import batch_strides

OP = "repack"


def _defines(problem: Problem) -> dict[str, str]:
    return {"BATCH_RANK": str(len(problem.a.batch))}


EXTRA_DEFINES = _defines


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    x, out = (problem.a.T, problem.d.T) if problem.d.is_column_major else (problem.a, problem.d)
    args: dict[str, object] = {"x": A, "out": D, "m": x.rows, "n": x.cols}
    if x.is_row_major and out.is_row_major and out.alignment >= 16:
        entry, count, rows = "repack", kernel.COUNT, 1
        args |= {"x_pitch": x.pitch, "out_pitch": out.pitch}
    else:
        entry, count, rows = "gather", 1, kernel.GATHER_ROWS
        args |= {"x_row": x.row_stride, "x_col": x.col_stride}
        args |= {"out_row": out.row_stride, "out_col": out.col_stride}
    tiles = row_tiles(x.rows, ceil_div(x.cols, count), kernel.THREADS, rows)
    blocks, shared = batch_of_blocks(out, tiles.grid)
    batch = {"shared": shared, "x": batch_strides(x), "out": batch_strides(out)}
    args |= {"batch": batch, **tiles.arguments}
    return [Launch(entry, blocks, kernel.THREADS, args, dependent=device.has_dependent_launch)]
