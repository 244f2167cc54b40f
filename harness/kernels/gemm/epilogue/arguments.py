"""A problem's epilogue, as the kernels take it: the operations' types, and their parameters."""

from harness.spec import D, Problem, Workspace
from harness.spec.dtypes import DType
from harness.spec.epilogue.operation import batch_strides
from harness.spec.matrix import Matrix


def epilogue_defines(problem: Problem) -> dict[str, str]:
    return {"EPILOGUE_OPERATIONS": ",".join(x.cuda_type for x in problem.operations)}


def output_argument(d: Matrix) -> dict[str, object]:
    """A `gemm::Output`."""
    strides = {"row_stride": d.row_stride, "col_stride": d.col_stride, "batch": batch_strides(d)}
    return {"data": D, **strides, "m": d.rows, "n": d.cols}


def epilogue_arguments(problem: Problem) -> dict[str, object]:
    """The members of `Epilogue`: the output, and those of each operation."""
    arguments: dict[str, object] = {"d": output_argument(problem.d)}
    for operation in problem.operations:
        arguments |= operation.arguments
    return arguments


def sums_of(problem: Problem, dtype: DType) -> tuple[Matrix, Workspace, Workspace]:
    """Where the epilogue kernel expects the product with B, and the product with `up`."""
    matrix = Matrix.aligned(problem.m, problem.n, dtype)
    size = matrix.rows * matrix.pitch * dtype.size
    return matrix, Workspace(size, "sums"), Workspace(size, "up sums")
