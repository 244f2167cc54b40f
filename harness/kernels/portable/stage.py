from harness.kernels.gemm.epilogue.arguments import epilogue_arguments
from harness.kernels.gemm.formats import format_of
from harness.kernels.gemm.groups.schedules import Extents, grouping_defines, schedule_of
from harness.spec import UP, A, B, DeviceSpec, Kernel, Launch, Problem
from harness.spec.operands import Operand

_BLOCKS_PER_SM = 4


def _defines(problem: Problem) -> dict[str, str]:
    readers = {f"READER_{x.name}": format_of(problem).reader_type(x) for x in (A, B)}
    return grouping_defines(problem) | readers


EXTRA_DEFINES = _defines


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    schedule, tile = schedule_of(problem), Extents(kernel.SIDE, kernel.SIDE, kernel.DEPTH)
    blocks = min(schedule.most_tiles(tile), _BLOCKS_PER_SM * device.sms)
    sources = {"k_sources" if schedule.gathers_along_k else "row_sources": Operand.SOURCES}

    def reader(operand: Operand) -> dict[str, object]:
        return format_of(problem).reader(operand, **sources if operand == schedule.gathered else {})

    args = {
        "schedule": schedule.arguments(tile, blocks),
        "epilogue": epilogue_arguments(problem),
        "a": reader(A),
        "b": reader(B),
        "up": reader(UP if problem.up else B),
        "depth": problem.k,
    }
    return [Launch("portable", blocks, kernel.THREADS, args)]
