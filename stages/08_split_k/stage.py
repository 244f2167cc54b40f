from harness.spec import (
    A,
    B,
    D,
    DeviceSpec,
    Kernel,
    Launch,
    Problem,
    TensorMap,
    Workspace,
    ceil_div,
)

NEEDS_HOPPER = True
STUDY = "split_k"
PROBLEMS = [
    Problem.gemm(*shape, "bf16")
    for shape in [(768, 768, 65536), (512, 512, 16384), (1024, 2304, 32768), (1024, 4096, 32768)]
]
DATA_PARALLEL, SPLIT_K, STREAM_K = range(3)
VARIANTS = {
    "data-parallel": {"SCHEDULE": DATA_PARALLEL},
    "split-K": {"SCHEDULE": SPLIT_K},
    "stream-K": {"SCHEDULE": STREAM_K},
}


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    problem.require_plain()
    tiles = ceil_div(problem.m, kernel.BLOCK_M) * ceil_div(problem.n, kernel.BLOCK_N)
    span = share = steps = max(1, ceil_div(problem.k, kernel.BLOCK_K))
    if kernel.SCHEDULE == SPLIT_K:
        share = ceil_div(steps, max(1, device.sms // tiles))
        span = share * ceil_div(steps, share)
    elif kernel.SCHEDULE == STREAM_K:
        share = ceil_div(tiles * steps, device.sms)
    blocks, cuts_tiles = ceil_div(tiles * span, share), share % steps != 0

    a = TensorMap(A, box=(kernel.BLOCK_M, kernel.BLOCK_K), swizzle=128)
    b = TensorMap(B, box=(kernel.BLOCK_N, kernel.BLOCK_K), swizzle=128)
    parts = Workspace(2 * blocks * kernel.PART_BYTES) if cuts_tiles else None
    rest = (D, problem.m, problem.n, problem.d.pitch, parts, (tiles, steps, span, share))
    gemm = Launch("gemm", blocks, kernel.THREADS, (a, b, *rest), kernel.SHARED_BYTES)
    reduce = Launch("reduce", tiles * kernel.BLOCK_M // 4, kernel.BLOCK_N, rest)
    return [gemm, reduce] if cuts_tiles else [gemm]
