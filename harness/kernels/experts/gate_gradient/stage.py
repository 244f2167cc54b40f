from harness.kernels.experts.sorted_slots import SortedSlots, experts_of, per_slot, weight_defines
from harness.spec import DeviceSpec, Kernel, Launch, Problem, ceil_div
from harness.spec.operands import Operand


def _defines(problem: Problem) -> dict[str, str]:
    experts = experts_of(problem)
    flags = {
        "WITH_VECTORS": problem.n * problem.d.dtype.size % 16 == 0,
        "WITH_LIMIT": problem.limit is not None,
        "WITH_INTERLEAVED": experts.alternates,
    }
    types = {"DOWN_BIAS_TYPE": (experts.down_bias or problem.d).dtype.name}
    return weight_defines(problem) | types | {name: str(int(on)) for name, on in flags.items()}


EXTRA_DEFINES = _defines


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    experts, slots, operands = experts_of(problem), SortedSlots(problem), problem.operands
    hidden, grad, bias = slots.hidden, slots.grad_preactivation, experts.down_bias
    needs_factors = Operand.GRAD_BIAS in operands or Operand.GRAD_DOWN_BIAS in operands
    args = {
        "rows": {
            "preactivation": Operand.PREACTIVATION,
            "hidden": hidden.memory,
            "grad": grad.memory,
            "hidden_pitch": hidden.matrix.pitch,
            "grad_pitch": grad.matrix.pitch,
            "n": problem.n,
            "limit": problem.limit,
        },
        "bias": {
            "data": Operand.DOWN_BIAS if bias else None,
            "grad_out": Operand.GRAD_OUT,
            "expert_stride": bias and bias.batch[0].stride,
            "stride": bias and bias.col_stride,
            "token_stride": operands[Operand.GRAD_OUT].row_stride,
            "grad_stride": operands[Operand.GRAD_OUT].col_stride,
            "offsets": slots.offsets.memory,
            "experts": experts.count,
            "length": problem.k,
        },
        "positions": slots.positions.memory,
        "slots": slots.count,
        "top_k": experts.top_k,
        "weights": per_slot(problem, Operand.EXPERT_WEIGHTS),
        "grad_weights": per_slot(problem, Operand.GRAD_EXPERT_WEIGHTS),
        "factors": slots.factors.memory if needs_factors else None,
        "factors_pitch": slots.factors.matrix.pitch,
    }
    blocks, early = max(1, ceil_div(slots.count, kernel.THREADS // 32)), device.has_dependent_launch
    return [Launch("gate_gradient", blocks, kernel.THREADS, args, dependent=early)]
