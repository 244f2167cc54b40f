"""Who is likely to be faster on a problem that was never tuned.

The rules come from the cost model's pick against cuBLAS's first, on the shapes of reports/ and of
scripts/fit_cost_model.py. Where we lose about as often as we win, cuBLAS gets the call.
"""

from harness.ops.gemm.config import Config
from harness.ops.gemm.cost import waves
from harness.ops.gemm.custom import after_repacking, repacked_inputs
from harness.spec.device import DeviceSpec
from harness.spec.problem import Problem

_FEW_ROWS = 32
_LARGE_TILE = 128 * 192
_SHORT_K_BYTES = 1024
_WORTH_A_REPACK = 1e9  # FLOPs; under this, the copies' launches cost more than they save


def untuned_preference(problem: Problem, config: Config, device: DeviceSpec) -> tuple[str, str]:
    """A backend, and why. `config` is what we would run."""
    if (
        problem.up
        or problem.activation == "silu"
        or (problem.bias and problem.bias.dtype != problem.d.dtype)
    ):
        return "custom", "cuBLASLt cannot fuse this epilogue"
    if problem.dtype.size == 1 and repacked_inputs(problem):
        return "custom", "cuBLASLt would need the same copies"
    if min(problem.a.alignment, problem.b.alignment, problem.d.alignment) < 16:
        if repacked_inputs(problem) and (
            problem.flops < _WORTH_A_REPACK or min(problem.m, problem.n) <= _FEW_ROWS
        ):
            return "cublas", "so little arithmetic may not repay a repack: `tune` can tell"
        return "custom", "cuBLASLt has only slow kernels for unaligned operands"
    if problem.m <= _FEW_ROWS:
        return "custom", f"the skinny kernel usually wins with up to {_FEW_ROWS} rows"
    if problem.k * problem.dtype.size <= _SHORT_K_BYTES:
        return "custom", "with a short K, hiding the store and the launch usually wins"
    filled = waves(after_repacking(problem), config, device) * config.block_m * config.block_n
    if config.splits == 1 and filled >= 0.85 * _LARGE_TILE and min(problem.m, problem.n) >= 1024:
        return "custom", "our kernel usually wins where large tiles fill the GPU"
    return "cublas", "untuned, we often lose on a mid-sized output: `tune` may find a win"
