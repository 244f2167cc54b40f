from harness.spec import A, B, D, DeviceSpec, Kernel, Launch, Problem, TensorMap, ceil_div

NEEDS_HOPPER = True


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    problem.require_plain()
    cluster_cols = kernel.CLUSTER * kernel.BLOCK_N
    tiles = ceil_div(problem.m, kernel.BLOCK_M) * ceil_div(problem.n, cluster_cols)
    a = TensorMap(A, box=(kernel.A_SHARE, kernel.BLOCK_K), swizzle=128)
    b = TensorMap(B, box=(kernel.BLOCK_N, kernel.BLOCK_K), swizzle=128)
    args = (a, b, D, problem.m, problem.n, problem.k, problem.d.pitch)
    return [
        Launch(
            "gemm",
            grid=tiles * kernel.CLUSTER,
            threads=kernel.THREADS,
            shared_bytes=kernel.SHARED_BYTES,
            args=args,
            cluster=kernel.CLUSTER,
        )
    ]
