"""Who is likely to be faster on a problem that was never tuned.

Our kernels take it, unless it is of a kind on which they lose to cuBLAS's first pick on average, or
were never timed. The thresholds come from the spaced times that tools/fit_cost_model.py measures.
"""

from harness.gpu.cublaslt import fuses
from harness.kernels.repacking import repacked_inputs
from harness.spec import Problem
from harness.spec.ranges import top_of_range

_FEW_ROWS, _SHALLOW, _NARROWEST_TIMED = 128, 1024, 128
_WORTH_A_REPACK = 2e8  # FLOPs; under this, the copies' launches cost more than they save
MOST_REGRET = 1.04  # of a layer's few builds, against the best configuration for that M


def untuned_preference(problem: Problem) -> tuple[str | None, str]:
    """A backend and why, or None where ours wins only if its configuration fits well.

    It is the same for a whole range of M.
    """
    m = top_of_range(problem.m)
    flops = problem.flops // max(problem.m, 1) * m
    has_wider_bias = problem.bias and problem.bias.dtype != problem.d.dtype
    if not fuses(problem) or has_wider_bias:
        return "custom", "cuBLASLt cannot fuse this epilogue"
    if problem.dtype.is_fp8 and repacked_inputs(problem):
        return "custom", "cuBLASLt would need the same copies"
    if min(problem.a.alignment, problem.b.alignment, problem.d.alignment) < 16:
        if repacked_inputs(problem) and (flops < _WORTH_A_REPACK or min(m, problem.n) <= _FEW_ROWS):
            return "cublas", "so little arithmetic may not repay a repack: `tune` can tell"
        return "custom", "cuBLASLt has only slow kernels for unaligned operands"
    if min(problem.n, problem.k) < _NARROWEST_TIMED // (2 if problem.aspects else 1):
        return "cublas", "untuned, we are not sure to win with so small an N or K: `tune` can tell"
    if problem.a.is_column_major and m < 64 and problem.k <= _SHALLOW:
        return "cublas", "our first loads are slow on so narrow a column-major A"
    return None, "our kernels usually win"
