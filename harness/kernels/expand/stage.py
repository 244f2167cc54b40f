"""Its problem is a product with packed weights, of which it prepares one operand: B if that is
transposed, and otherwise A, in the order of B's columns."""

from harness.kernels.batch_of_blocks import batch_of_blocks
from harness.kernels.conversions import expanded, room_for
from harness.kernels.gemm.formats import format_of
from harness.kernels.gemm.formats.format import strided_reader, strided_type
from harness.kernels.row_tiles import row_tiles
from harness.spec import A, B, DeviceSpec, Kernel, Launch, Problem, ceil_div
from harness.spec.epilogue.operation import batch_strides
from harness.spec.operands import Operand


def _defines(problem: Problem) -> dict[str, str]:
    operand, out = expanded(problem)
    reader = format_of(problem).reader_type(B) if operand == B else strided_type(problem.a)
    return {"READER": reader, "BATCH_RANK": str(len(out.batch)), "D_TYPE": out.dtype.name}


EXTRA_DEFINES = _defines


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    operand, out = expanded(problem)
    order = Operand.ORDER if Operand.ORDER in problem.operands else None
    tiles = row_tiles(out.rows, ceil_div(out.cols, kernel.COUNT), kernel.THREADS, 1)
    blocks, batch = batch_of_blocks(out, tiles.grid)
    args = {
        "reader": format_of(problem).reader(B)
        if operand == B
        else strided_reader(A, problem.a, k_sources=order),
        "out": room_for(out, "converted"),
        "pitch": out.pitch,
        "strides": batch_strides(out),
        "order": order if operand == B else None,
        "m": out.rows,
        "n": out.cols,
        "batch": batch,
        **tiles.arguments,
    }
    return [Launch("expand", blocks, kernel.THREADS, args, dependent=device.has_dependent_launch)]
