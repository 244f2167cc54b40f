"""When a GEMM lets the next launch in, and what it prefetches: see dependent_launch.cuh."""

from typing import NamedTuple

from harness.kernels.gemm.formats import format_of
from harness.spec.arithmetic import ceil_div
from harness.spec.kernel import Kernel
from harness.spec.problem import Problem
from harness.spec.ranges import top_of_range

AT_ONCE = 99  # as LEAD_US: let the next launch in as soon as this one has started
BY_THE_RING = 98  # as LEAD_US: so that it starts to prefetch just as this one stops loading
_LONGEST_BY_THE_RING_BYTES = 40e6  # of fp8 weights
_START_US = 1.9  # from being let in to the first prefetch
_DRAM_BYTES_A_CYCLE, _CYCLES_A_MICROSECOND = 1600, 1800
_LONGEST_PAUSE_CYCLES = 800  # a block cannot end while its prefetch pauses
SURVIVES_BYTES = 16e6  # in L2, from just before a launch until it wants them
_SURVIVES_A_LAUNCH_BYTES = 8e6  # the same, while the whole of the launch before runs


class DependentLaunch(NamedTuple):
    lead_steps: int
    prefetch_steps: int
    cycles_per_step: int


def lead_for(problem: Problem, lead_us: int) -> int:
    """A long launch has little to gain by a late start of the next, and can lose a tenth."""
    is_long = problem.n * problem.k > _LONGEST_BY_THE_RING_BYTES
    return AT_ONCE if lead_us == BY_THE_RING and is_long else lead_us


def dependent_launch(problem: Problem, kernel: Kernel, blocks: int, splits: int) -> DependentLaunch:
    """`splits` is the number of stretches of K that are worked on at once."""
    # The same for a whole range of M, or no program could be resized.
    of_a, of_b = format_of(problem).line_bytes
    in_all = of_a * top_of_range(problem.m) + of_b * problem.n * kernel.WEIGHTS
    in_a_slot = of_a * kernel.TILE_M + of_b * kernel.TILE_N * kernel.WEIGHTS
    lines, step_bytes = in_a_slot / 128, min(splits * in_all, blocks * in_a_slot)
    dram_cycles = ceil_div(step_bytes, _DRAM_BYTES_A_CYCLE)
    if lead_for(problem, kernel.LEAD_US) >= AT_ONCE:
        lead_steps = ceil_div(problem.k, kernel.BLOCK_K)
    else:
        multiply_cycles = 2 * ceil_div(kernel.BLOCK_M, 64) * kernel.BLOCK_N
        step_cycles = max(dram_cycles, multiply_cycles, 2.3 * lines, 260)
        ring, lead = (
            (kernel.SLOTS, _START_US) if kernel.LEAD_US == BY_THE_RING else (0, kernel.LEAD_US)
        )
        lead_steps = ring + round(lead * _CYCLES_A_MICROSECOND / step_cycles)
    prefetch_steps = round(_prefetch_bytes(problem, kernel) / step_bytes)
    return DependentLaunch(lead_steps, prefetch_steps, min(dram_cycles, _LONGEST_PAUSE_CYCLES))


def _prefetch_bytes(problem: Problem, kernel: Kernel) -> float:
    if not kernel.HALF_RING or lead_for(problem, kernel.LEAD_US) < AT_ONCE:
        return SURVIVES_BYTES
    if problem.bytes_moved <= _SURVIVES_A_LAUNCH_BYTES:
        return _SURVIVES_A_LAUNCH_BYTES
    if format_of(problem).is_bound_by_decoding and problem.bytes_moved <= SURVIVES_BYTES:
        return _SURVIVES_A_LAUNCH_BYTES / 2
    # It starts beside the launch before. If that one is bound by DRAM, this only competes.
    return 0 if min(problem.m, problem.n) <= 128 else _SURVIVES_A_LAUNCH_BYTES / 2
