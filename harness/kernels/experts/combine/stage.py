from harness.kernels.experts.sorted_slots import SortedSlots, experts_of, per_slot, weight_defines
from harness.kernels.gemm.epilogue.arguments import output_argument
from harness.kernels.row_tiles import row_tiles
from harness.spec import DeviceSpec, Kernel, Launch, Problem, ceil_div
from harness.spec.aspects.experts import ExpertGradients
from harness.spec.operands import Operand

EXTRA_DEFINES = weight_defines


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    experts, slots = experts_of(problem), SortedSlots(problem)
    tiles = row_tiles(problem.m, ceil_div(problem.k, kernel.COUNT), kernel.THREADS, 1)
    is_weighted_already = isinstance(experts, ExpertGradients)
    args = {
        "d": output_argument(problem.d),
        "rows": slots.outputs.memory,
        "pitch": slots.outputs.matrix.pitch,
        "positions": slots.positions.memory,
        "weights": per_slot(problem, Operand.EXPERT_WEIGHTS, not is_weighted_already),
        "top_k": experts.top_k,
        **tiles.arguments,
    }
    early = device.has_dependent_launch
    return [Launch("combine", tiles.grid, kernel.THREADS, args, dependent=early)]
