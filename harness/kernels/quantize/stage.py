from harness.kernels.batch_of_blocks import batch_of_blocks
from harness.spec import A, D, DeviceSpec, Kernel, Launch, Problem, Unsupported, ceil_div
from harness.spec.aspects.block_scales import BLOCK, rows_sharing
from harness.spec.epilogue.operation import batch_strides
from harness.spec.operands import Operand

_VECTOR = 8  # elements


def _defines(problem: Problem) -> dict[str, str]:
    x, out = problem.a, problem.d
    scales = problem.operands.get(Operand.SCALE_D)  # which `build`'s problem lacks
    is_aligned = x.is_row_major and x.alignment >= 16 and out.alignment >= _VECTOR
    return {
        "BLOCK_ROWS": str(rows_sharing(scales, x.rows) if scales else 1),
        "WITH_VECTORS": str(int(is_aligned and x.cols % _VECTOR == 0)),
        "BATCH_RANK": str(len(x.batch)),
    }


EXTRA_DEFINES = _defines


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    if Operand.SCALE_D not in problem.operands:
        raise Unsupported("it takes only a matrix to quantise: see `ladder --op quantize`")

    def array(operand: Operand) -> dict[str, object]:
        matrix = problem.operands[operand]
        strides = {"row_stride": matrix.row_stride, "col_stride": matrix.col_stride}
        return {"data": operand, **strides, "batch": batch_strides(matrix)}

    across = ceil_div(problem.n, BLOCK)
    blocks, batch = batch_of_blocks(problem.d, across * ceil_div(problem.m, kernel.ROWS))
    arrays = {"x": array(A), "out": array(D), "scales": array(Operand.SCALE_D)}
    args = {**arrays, "m": problem.m, "n": problem.n, "blocks_across": across, "batch": batch}
    early = device.has_dependent_launch
    return [Launch("quantize", blocks, kernel.THREADS, args, dependent=early)]
