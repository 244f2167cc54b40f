from harness.spec import (
    SCALE_A,
    SCALE_B,
    A,
    B,
    D,
    DeviceSpec,
    Kernel,
    Launch,
    Problem,
    TensorMap,
    Unsupported,
    ceil_div,
)

NEEDS_HOPPER = True
STUDY = "fp8"
PROBLEMS = [Problem.gemm(4096, 4096, k, "e4m3") for k in (4096, 256, 1024, 16384, 32768)]


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    problem.require_k_major()
    scales = [scale.size for scale in (problem.scale_a, problem.scale_b) if scale]
    if problem.epilogue != "none" or problem.c or problem.alpha != 1 or scales not in ([], [1, 1]):
        raise Unsupported("this stage has no epilogue but one scale for each of A and B")
    if kernel.FP16_SUMS and problem.dtype.name != "fp16":
        raise Unsupported("FP16_SUMS needs --dtype fp16")
    tiles = ceil_div(problem.m, kernel.BLOCK_M) * ceil_div(problem.n, kernel.BLOCK_N)
    a = TensorMap(A, box=(kernel.BLOCK_M, kernel.BLOCK_K), swizzle=128)
    b = TensorMap(B, box=(kernel.BLOCK_N, kernel.BLOCK_K), swizzle=128)
    args = (a, b, D, problem.m, problem.n, problem.k, problem.d.pitch, SCALE_A, SCALE_B)
    return [Launch("gemm", tiles, kernel.THREADS, args, kernel.SHARED_BYTES)]
