"""The most that an H100 SXM does."""

from harness.spec.device import H100
from harness.spec.problem import Problem

# In bursts, on random data: wgmma with no loads or stores, and reading cold memory. Both are under
# the data sheet's figures, because real data costs power.
TFLOPS = {"bf16": 905, "fp16": 870, "e4m3": 1766, "e5m2": 1766}
TFLOPS["tf32"] = TFLOPS["bf16"] // 2  # not measured: a wgmma takes half the K
DRAM_BYTES_A_MICROSECOND = 3.05e6
LAUNCH_MICROSECONDS = 1

CLOCK_MHZ = 1980
SM_CYCLES_A_MICROSECOND = H100.sms * CLOCK_MHZ
SCALAR_FLOPS_A_CYCLE = 2 * 128  # of one SM, in fp32
L2_BYTES = 50 << 20


def least_microseconds(problem: Problem, bytes_touched: int | None = None) -> float:
    """The floor: a launch, and then the longer of the multiplies and the compulsory traffic.

    That is every operand, unless the caller knows that a routing leaves some experts unread.
    """
    moving = _moving(problem) if bytes_touched is None else bytes_touched / DRAM_BYTES_A_MICROSECOND
    return LAUNCH_MICROSECONDS + max(_multiplying(problem), moving)


def is_bound_by_dram(problem: Problem) -> bool:
    return _moving(problem) > _multiplying(problem)


def multiplies_in(problem: Problem) -> str:
    """The type that the tensor cores take. A 4-bit weight becomes A's, and A an fp8 weight's."""
    if problem.numerics.tf32:
        return "tf32"
    return (problem.b if problem.b.dtype.is_fp8 else problem.a).dtype.name


def _multiplying(problem: Problem) -> float:
    return problem.flops / TFLOPS[multiplies_in(problem)] / 1e6 if problem.flops else 0


def _moving(problem: Problem) -> float:
    return problem.bytes_moved / DRAM_BYTES_A_MICROSECOND
