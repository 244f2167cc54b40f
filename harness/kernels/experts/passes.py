"""An expert layer's forward and backward passes, as grouped GEMMs and the kernels between them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from harness.kernels.experts.sorted_slots import SortedSlots, Stored, experts_of
from harness.spec import BIAS, OFFSETS, UP, A, B, D, Problem, RowGroups
from harness.spec.aspects.depth_groups import DepthGroups
from harness.spec.operands import Operand
from harness.spec.program import Memory, Part


class Gemm(NamedTuple):
    problem: Problem
    places: Mapping[Memory, Part]  # of its operands, among the layer's and its workspaces


Pass = Iterator[Gemm | str]  # a name is the folder of a kernel that takes the layer's own problem


class Layer:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._experts = problem, experts_of(problem)
        self._slots = SortedSlots(problem)
        self._own = {o: Stored(matrix, o) for o, matrix in problem.operands.items()}

    def forward(self) -> Pass:
        own, slots, problem = self._own, self._slots, self._problem
        first = {A: own[A], D: slots.hidden, Operand.SOURCES: slots.tokens, **self._gate_and_up()}
        if Operand.PREACTIVATION in own:
            first[Operand.PREACTIVATION] = own[Operand.PREACTIVATION]
        second = {A: slots.hidden, B: own[Operand.DOWN], D: slots.outputs}
        if Operand.DOWN_BIAS in own:
            second[BIAS] = own[Operand.DOWN_BIAS]
        gate = {"activation": problem.activation, "limit": problem.limit}
        yield "route"
        yield self._along_m(first, interleaved=self._experts.alternates, **gate)
        yield self._along_m(second)
        yield "combine"

    def backward(self) -> Pass:
        """It sorts the slots again, which costs less than the memory to keep them would."""
        own, slots = self._own, self._slots
        grad_out, grad_sums = own[Operand.GRAD_OUT], slots.grad_preactivation
        ones, weights = (
            slots.factors.T.rows(i * 16 // grad_out.matrix.dtype.size, 1) for i in (0, 1)
        )
        yield "route"
        yield self._along_m(
            {A: grad_out, B: own[Operand.DOWN].T, D: slots.hidden, Operand.SOURCES: slots.tokens}
        )
        yield "gate_gradient"
        for target, left, right in (
            (Operand.GRAD_DOWN, grad_out.T, slots.hidden.T),
            (Operand.GRAD_DOWN_BIAS, weights, grad_out.T),
            (Operand.GRAD_B, grad_sums.T, own[A].T),
            (Operand.GRAD_BIAS, ones, grad_sums.T),
        ):
            if target in own:
                yield self._along_k(left, right, own[target])
        yield self._along_m({A: grad_sums, B: own[B].T, D: slots.outputs})
        yield "combine"

    def _gate_and_up(self) -> dict[Operand, Stored]:
        n, alternates, stacked = self._problem.n, self._experts.alternates, self._own[B]
        halves = {B: stacked} if alternates else {B: stacked.rows(0, n), UP: stacked.rows(n, n)}
        if bias := self._own.get(BIAS):
            second, step = (1, 2) if alternates else (n, 1)
            halves[BIAS] = bias.T.rows(0, n, step).T
            halves[Operand.UP_BIAS] = bias.T.rows(second, n, step).T
        return halves

    def _along_m(self, operands: dict[Operand, Stored], **terms: Any) -> Gemm:
        named: dict[str, Any] = {
            operand.name.lower(): stored.matrix for operand, stored in operands.items()
        }
        offsets = self._slots.offsets
        grouping = RowGroups(self._experts.count, offsets.matrix, named.pop("sources", None), False)
        a, b, d = (named.pop(name) for name in "abd")
        problem = Problem(d.rows, d.cols, a.cols, a, b, d, grouping=grouping, **named, **terms)
        return _gemm(problem, operands | {OFFSETS: offsets})

    def _along_k(self, left: Stored, right: Stored, target: Stored) -> Gemm:
        """A factor that is an operand of the layer has a column for each token, not each slot."""
        if target.matrix.is_column_major:
            left, right, target = right, left, target.T
        slots, operands = self._slots, {A: left, B: right}
        gathered = next((o for o, x in operands.items() if isinstance(x.memory, Operand)), None)
        sources = None if gathered is None else slots.tokens.matrix
        grouping = DepthGroups(self._experts.count, slots.offsets.matrix, sources, gathered)
        a, b, d = left.matrix, right.matrix, target.matrix
        problem = Problem(d.rows, d.cols, slots.count, a, b, d, grouping=grouping)
        indices = {OFFSETS: slots.offsets, Operand.SOURCES: slots.tokens}
        return _gemm(problem, operands | indices | {D: target})


def _gemm(problem: Problem, operands: Mapping[Operand, Stored]) -> Gemm:
    return Gemm(problem, {operand: stored.place for operand, stored in operands.items()})
