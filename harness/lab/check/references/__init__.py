"""The right answers, in fp32 in device memory. One file a kind of problem."""

from harness.lab.check.references.experts import ExpertsReference
from harness.lab.check.references.grouped import GroupedReference, RowGroupsReference
from harness.lab.check.references.plain import PlainReference
from harness.lab.check.references.quantize import QuantizeReference
from harness.lab.check.references.reference import Reference
from harness.spec import UP, Problem, RowGroups
from harness.spec.aspects.aspect import UNQUANTISED, Grouping
from harness.spec.aspects.batch import Batch
from harness.spec.aspects.depth_groups import DepthGroups
from harness.spec.aspects.experts import Experts
from harness.spec.errors import InputError
from harness.spec.operands import Operand

_OF_GROUPING: dict[type[Grouping], type[Reference]] = {
    Grouping: PlainReference,
    Batch: GroupedReference,
    DepthGroups: GroupedReference,
    RowGroups: RowGroupsReference,
    Experts: ExpertsReference,
}
_INSIDE_A_LAYER = (UP, Operand.SOURCES, Operand.PREACTIVATION, Operand.SCALE_D)


def reference_for(problem: Problem) -> type[Reference]:
    if problem.op == "quantize":
        return QuantizeReference
    if problem.numerics.tf32 and (problem.up or isinstance(problem.grouping, Experts)):
        raise InputError(f"there is no reference for {problem}: tf32 is for ungated products")
    is_part = problem.interleaved or any(o in problem.operands for o in _INSIDE_A_LAYER)
    if type(problem.grouping) not in _OF_GROUPING or (problem.aspects and is_part):
        raise InputError(f"there is no reference for {problem}: check a whole layer's forward pass")
    is_converted = problem.quantisation != UNQUANTISED or problem.numerics.tf32
    reference = _OF_GROUPING[type(problem.grouping)]
    return GroupedReference if is_converted and reference is PlainReference else reference
