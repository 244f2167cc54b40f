from harness.spec import BIAS, A, D, DeviceSpec, Kernel, Launch, Problem, ceil_div

OP = "bias_add"


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    problem.require_vectors(kernel.COUNT)
    blocks = ceil_div(problem.m * ceil_div(problem.n, kernel.COUNT), kernel.THREADS)
    blocks = min(blocks, device.sms * kernel.BLOCKS_PER_SM)
    args = (A, BIAS, D, problem.m, problem.n, problem.a.pitch, problem.d.pitch)
    return [Launch("bias_add", grid=blocks, threads=kernel.THREADS, args=args)]
