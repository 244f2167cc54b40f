"""The launch that some quantised products need first, which leaves one that a mainloop takes.

- A 16-bit A, beside block-scaled weights, is quantised.
- A's columns are put in the order of a packed weight's.
- A packed weight is expanded where it is transposed, since wgmma's registers take it only along K.
"""

from dataclasses import replace

from harness.kernels.building import steps_of
from harness.spec import SCALE_A, A, B, BlockScales, D, DeviceSpec, Problem, Workspace
from harness.spec.aspects.aspect import UNQUANTISED
from harness.spec.aspects.block_scales import row_scales
from harness.spec.aspects.experts import Experts
from harness.spec.aspects.packed_weights import PackedWeights
from harness.spec.dtypes import E4M3
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand
from harness.spec.program import Memory, Step

Places = dict[Memory, Memory]


def room_for(matrix: Matrix, name: str) -> Workspace:
    """With the padding of its last row, which a kernel may write."""
    return Workspace(matrix.extent[1] + 128, name)


def quantising(x: Matrix, values: Matrix, scales: Matrix) -> Problem:
    return Problem.memory_bound("quantize", x, values).replace(scale_d=scales)


def expanded(problem: Problem) -> tuple[Operand, Matrix]:
    """Which operand the `expand` kernel prepares, and as what."""
    weights = problem.quantisation
    if isinstance(weights, PackedWeights) and weights.is_transposed:
        return B, Matrix(
            problem.k, problem.n, problem.dtype, 1, batch=problem.b.batch
        ).row_major_copy()
    return A, problem.a.row_major_copy()


def after_converting(problem: Problem) -> Problem:
    own = problem.quantisation
    if isinstance(problem.grouping, Experts):  # each of whose GEMMs sees to its own
        return problem
    if isinstance(own, BlockScales) and not problem.dtype.is_fp8:
        a = replace(problem.a, dtype=E4M3).row_major_copy()
        return problem.replace(a=a, quantisation=replace(own, scale_a=row_scales(a)))
    if isinstance(own, PackedWeights) and own.is_transposed:
        return problem.replace(b=expanded(problem)[1].T, quantisation=UNQUANTISED)
    if isinstance(own, PackedWeights) and own.order:
        return problem.replace(a=expanded(problem)[1], quantisation=replace(own, order=None))
    return problem


def conversion(problem: Problem, device: DeviceSpec) -> tuple[list[Step], Places]:
    """Its launch, if there is one, and where that leaves the operands that it changes."""
    if (converted := after_converting(problem)) is problem:
        return [], {}
    if isinstance(problem.quantisation, PackedWeights):
        operand, matrix = expanded(problem)
        steps = steps_of("expand", problem, device) if matrix.size else []
        return steps, {operand: room_for(matrix, "converted")}
    scales = converted.operands[SCALE_A]
    values_at, scales_at = room_for(converted.a, "converted"), room_for(scales, "A's scales")
    steps = steps_of("quantize", quantising(problem.a, converted.a, scales), device)
    results: Places = {D: values_at, Operand.SCALE_D: scales_at}
    return [step.redirected(results) for step in steps], {A: values_at, SCALE_A: scales_at}
