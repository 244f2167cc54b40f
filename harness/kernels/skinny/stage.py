from harness.kernels.gemm.dependent_launch import dependent_launch
from harness.kernels.gemm.epilogue.arguments import epilogue_arguments
from harness.kernels.gemm.mainloop.operands import gemm_defines, operand_arguments
from harness.spec import DeviceSpec, Kernel, Launch, Problem, Unsupported, ceil_div

NEEDS_HOPPER = True
EXTRA_DEFINES = gemm_defines


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    tiles = ceil_div(problem.m, kernel.TILE_M) * ceil_div(problem.n, kernel.TILE_N)
    steps = ceil_div(problem.k, kernel.BLOCK_K)
    if steps < kernel.SPLITS:
        raise Unsupported(f"K = {problem.k} is too short to split {kernel.SPLITS} ways")
    blocks = tiles * kernel.SPLITS
    args = {
        **operand_arguments(problem, kernel),
        "epilogue": epilogue_arguments(problem),
        "steps": steps,
        "overlap": dependent_launch(problem, kernel, blocks, kernel.SPLITS),
    }
    return [
        Launch("skinny", blocks, kernel.THREADS, args, kernel.SHARED_BYTES, kernel.SPLITS, True)
    ]
