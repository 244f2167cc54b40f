from harness.kernels.experts.sorted_slots import SortedSlots, experts_of, per_slot
from harness.spec import DeviceSpec, Kernel, Launch, Problem, Unsupported, Workspace, ceil_div
from harness.spec.arithmetic import round_up
from harness.spec.dtypes import INT32
from harness.spec.operands import Operand

_FEWEST_WARPS, _MOST_WARPS = 4, 32
_MOST_BLOCKS = 128  # each reads the counts of all the others


def _defines(problem: Problem) -> dict[str, str]:
    return {"ID_TYPE": "int" if problem.operands[Operand.EXPERT_IDS].dtype == INT32 else "int64_t"}


EXTRA_DEFINES = _defines


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    experts, slots = experts_of(problem), SortedSlots(problem)
    row_bytes = experts.count * INT32.size
    if (room := device.shared_bytes // row_bytes - 1) < 1:
        most = device.shared_bytes // (2 * INT32.size)
        raise Unsupported(f"{experts.count:,} experts are too many to route: the most is {most:,}")
    warps = min(max(ceil_div(slots.count, 32), _FEWEST_WARPS), _MOST_WARPS, room)
    blocks = min(max(ceil_div(slots.count, warps * 32 * kernel.LOADS), 1), _MOST_BLOCKS)
    choices = {
        "ids": per_slot(problem, Operand.EXPERT_IDS),
        "slots": slots.count,
        "top_k": experts.top_k,
        "experts": experts.count,
        "slots_a_warp": round_up(ceil_div(slots.count, blocks * warps), 32),
    }
    counts = Workspace(blocks * row_bytes, "each block's counts") if blocks > 1 else None
    of_both: dict[str, object] = {"choices": choices, "of_blocks": counts}
    results = {name: getattr(slots, name).memory for name in ("offsets", "tokens", "positions")}
    entries = {"count": of_both} if counts else {}
    early = device.has_dependent_launch
    return [
        Launch(entry, blocks, 32 * warps, args, (warps + 1) * row_bytes, dependent=early)
        for entry, args in (entries | {"route": of_both | results}).items()
    ]
