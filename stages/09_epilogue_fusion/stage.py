from harness.spec import BIAS, A, B, D, DeviceSpec, Kernel, Launch, Problem, TensorMap, ceil_div

NEEDS_HOPPER = True
STUDY = "epilogue_fusion"
PROBLEMS = [
    Problem.dense("gemm", (8192, 3072, 768), "bf16", "bias_gelu"),
    Problem.dense("gemm", (8192, 2304, 768), "bf16", "bias"),
    Problem.dense("gemm", (8192, 768, 3072), "bf16", "bias_relu"),
]


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    problem.require_plain(epilogue=True)
    cluster_rows = kernel.CLUSTER * kernel.BLOCK_M
    tiles = ceil_div(problem.m, cluster_rows) * ceil_div(problem.n, kernel.BLOCK_N)
    waves = ceil_div(tiles, device.clusters_that_fit(kernel.CLUSTER))
    clusters = ceil_div(tiles, waves)  # no more than finish in the same number of waves
    a = TensorMap(A, box=(kernel.BLOCK_M, kernel.BLOCK_K), swizzle=128)
    b = TensorMap(B, box=(kernel.B_SHARE, kernel.BLOCK_K), swizzle=128)
    args = (a, b, BIAS, D, problem.m, problem.n, problem.k, problem.d.pitch)
    return [
        Launch(
            "gemm",
            grid=clusters * kernel.CLUSTER,
            threads=kernel.THREADS,
            shared_bytes=kernel.SHARED_BYTES,
            args=args,
            cluster=kernel.CLUSTER,
            dependent=True,
        )
    ]
