"""The copies that bring a GEMM's inputs into a layout that TMA and wgmma can take."""

from typing import Any

from harness.kernels.building import copy_steps
from harness.kernels.conversions import after_converting, conversion
from harness.kernels.family import Config, KernelFamily
from harness.kernels.gemm.formats import FORMATS, format_of
from harness.kernels.gemm.groups.schedules import SCHEDULES
from harness.spec import A, DeviceSpec, Problem, Workspace
from harness.spec.aspects.aspect import SINGLE, UNQUANTISED
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand
from harness.spec.program import Step

Copy = tuple[Matrix, str]  # its layout, and why it is needed


def repacked_inputs(problem: Problem) -> dict[Operand, Copy]:
    """None for an expert layer, whose GEMMs each see to their own."""
    if 0 in (problem.k, problem.d.size) or type(problem.grouping) not in SCHEDULES:
        return {}
    if type(problem.quantisation) not in FORMATS:
        return {}
    problem = after_converting(problem)
    mapped = format_of(problem).mapped
    copies = {o: _copy_of(o, problem) for o in mapped if o in problem.operands}
    return {operand: copy for operand, copy in copies.items() if copy}


def _copy_of(operand: Operand, problem: Problem) -> Copy | None:
    matrix, schedule = problem.operands[operand], SCHEDULES[type(problem.grouping)]
    if operand in schedule.column_major and not matrix.is_column_major:
        return matrix.column_major_copy(), "its groups lie along its contiguous dimension"
    if not matrix.is_row_major and (
        (operand != A and problem.up and problem.grouping == SINGLE)
        or operand in schedule.row_major
        or problem.quantisation != UNQUANTISED
        or problem.formats[operand != A].needs_k_contiguous
        or not matrix.is_column_major
    ):
        return matrix.row_major_copy(), "K is not contiguous"
    if matrix.alignment < 16:
        return matrix.aligned_copy(), f"it is aligned to only {matrix.alignment} bytes"
    if any(axis.stride < 0 for axis in matrix.batch):
        return matrix.aligned_copy(), "its batch runs backwards"
    return None


def after_repacking(problem: Problem) -> Problem:
    """And after converting."""
    copies = repacked_inputs(problem)
    return after_converting(problem).with_operands(
        {operand: copy for operand, (copy, _) in copies.items()}
    )


def with_copies(
    family: KernelFamily[Any], problem: Problem, config: Config, device: DeviceSpec
) -> list[Step]:
    """The family's plan, after any conversion, and a copy of each input that it cannot take."""
    steps, places = conversion(problem, device)
    converted = after_converting(problem)
    if not family.uses_tma:
        multiply = family.plan(converted, config, device)
        return steps + [step.redirected(places) for step in multiply]
    for operand, (copy, _) in repacked_inputs(problem).items():
        source, matrix = places.get(operand, operand), converted.operands[operand]
        places[operand] = Workspace(copy.extent[1], f"copy of {operand.name}")
        steps += copy_steps(source, matrix, places[operand], copy, device)
    multiply = family.plan(after_repacking(problem), config, device)
    return steps + [step.redirected(places) for step in multiply]
