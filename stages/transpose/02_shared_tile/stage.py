from harness.spec import A, D, DeviceSpec, Kernel, Launch, Problem, ceil_div

OP = "transpose"


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    problem.require_vectors(1)
    tiles = ceil_div(problem.m, kernel.TILE) * ceil_div(problem.n, kernel.TILE)
    args = (A, D, problem.m, problem.n, problem.a.pitch, problem.d.pitch)
    return [Launch("transpose", grid=tiles, threads=kernel.THREADS, args=args)]
