"""The arguments of `OPERAND_MAPS` and the `Arrays`, in operands.cuh, for a single product."""

from harness.kernels.gemm.epilogue.arguments import epilogue_defines
from harness.kernels.gemm.formats import format_of
from harness.spec import UP, A, B, Kernel, Problem, TensorMap


def gemm_defines(problem: Problem) -> dict[str, str]:
    return epilogue_defines(problem) | {"QUANTISATION": format_of(problem).cuda_type}


def operand_arguments(
    problem: Problem, kernel: Kernel, l2_promotion: int | None = None
) -> dict[str, object]:
    """For each operand, a map of whole boxes and a map of the rows that they leave over."""
    a_box, b_box = (kernel.A_BOX_ROWS, kernel.A_BOX_K), (kernel.B_BOX_ROWS, kernel.B_BOX_K)
    format, tf32 = format_of(problem), problem.numerics.tf32
    arguments: dict[str, object] = {"arrays": format.arrays()}
    for name, operand, (rows, k) in (("a", A, a_box), ("b", B, b_box), ("up", UP, b_box)):
        whole, edge = 0, 0
        matrix = problem.operands.get(operand) if operand in format.mapped else None
        if matrix and matrix.is_column_major:
            whole = rows
        elif matrix:
            whole, edge = rows if matrix.rows >= rows else 0, matrix.rows % rows
        for parameter, height in ((name, whole), (f"{name}_edge", edge)):
            tensor_map = TensorMap(operand, (height, k), 128, l2_promotion, tf32=tf32)
            arguments[parameter] = tensor_map if height else None
    return arguments
