from harness.kernels.gemm.epilogue.arguments import epilogue_arguments
from harness.kernels.gemm.groups.schedules import Extents, grouping_defines, schedule_of
from harness.spec import UP, A, B, DeviceSpec, Kernel, Launch, Problem
from harness.spec.epilogue.operation import batch_strides
from harness.spec.operands import Operand

_BLOCKS_PER_SM = 4


def _defines(problem: Problem) -> dict[str, str]:
    readers = {
        f"READER_{name}": f"gemm::Strided<{matrix.dtype},{len(matrix.batch)}>"
        for name, matrix in (("A", problem.a), ("B", problem.b))
    }
    return grouping_defines(problem) | readers


EXTRA_DEFINES = _defines


def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
    schedule, tile = schedule_of(problem), Extents(kernel.SIDE, kernel.SIDE, kernel.DEPTH)
    blocks = min(schedule.most_tiles(tile), _BLOCKS_PER_SM * device.sms)

    def reader(operand: Operand) -> dict[str, object]:
        matrix = problem.operands[operand]
        sources = Operand.SOURCES if operand == schedule.gathered else None
        return {
            "data": operand,
            "row_stride": matrix.row_stride,
            "k_stride": matrix.col_stride,
            "row_sources": None if schedule.gathers_along_k else sources,
            "k_sources": sources if schedule.gathers_along_k else None,
            "batch": batch_strides(matrix),
        }

    args = {
        "schedule": schedule.arguments(tile, blocks),
        "epilogue": epilogue_arguments(problem),
        "a": reader(A),
        "b": reader(B),
        "up": reader(UP if problem.up else B),
        "depth": problem.k,
    }
    return [Launch("portable", blocks, kernel.THREADS, args)]
