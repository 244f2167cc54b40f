"""An expert layer's forward and backward passes, as grouped GEMMs and the kernels between them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from harness.kernels.experts.sorted_slots import SortedSlots, Stored, experts_of
from harness.spec import (
    BIAS,
    OFFSETS,
    SCALE_A,
    SCALE_B,
    UP,
    A,
    B,
    BlockScales,
    D,
    DeviceSpec,
    Problem,
    RowGroups,
)
from harness.spec.aspects.aspect import UNQUANTISED, Quantisation
from harness.spec.aspects.block_scales import SCALES_OF
from harness.spec.aspects.depth_groups import DepthGroups
from harness.spec.aspects.packed_weights import PackedWeights
from harness.spec.operands import Operand
from harness.spec.program import Memory, Part


class Gemm(NamedTuple):
    problem: Problem
    places: Mapping[Memory, Part]  # of its operands, among the layer's and its workspaces


Pass = Iterator[Gemm | str]  # a name is the folder of a kernel that takes the layer's own problem


class Weight(NamedTuple):
    """What multiplies a GEMM's A."""

    operands: dict[Operand, Stored]  # B, with its UP and its scales if it has them
    quantisation: Quantisation = UNQUANTISED


class Layer:
    def __init__(self, problem: Problem, device: DeviceSpec) -> None:
        self._problem, self._experts = problem, experts_of(problem)
        self._slots = SortedSlots(problem)
        self._own = {o: Stored(matrix, o) for o, matrix in problem.operands.items()}
        # Elsewhere the second GEMM quantises its own input, with one more launch.
        self._quantises_hidden = isinstance(problem.quantisation, BlockScales) and device.is_hopper

    def forward(self) -> Pass:
        own, slots, problem = self._own, self._slots, self._problem
        first = {A: own[A], D: slots.hidden, Operand.SOURCES: slots.tokens, **self._biases()}
        if Operand.PREACTIVATION in own:
            first[Operand.PREACTIVATION] = own[Operand.PREACTIVATION]
        second = {A: slots.hidden, D: slots.outputs}
        if Operand.DOWN_BIAS in own:
            second[BIAS] = own[Operand.DOWN_BIAS]
        if self._quantises_hidden:
            values, scales = slots.quantised_hidden
            first |= {D: values, Operand.SCALE_D: scales}
            second |= {A: values, SCALE_A: scales}
        gate = {"activation": problem.activation, "limit": problem.limit}
        yield "route"
        yield self._along_m(first, self._gated(), interleaved=self._experts.alternates, **gate)
        yield self._along_m(second, self._weight(Operand.DOWN))
        yield "combine"

    def backward(self) -> Pass:
        """It sorts the slots again, which costs less than the memory to keep them would."""
        own, slots = self._own, self._slots
        grad_out, grad_sums = own[Operand.GRAD_OUT], slots.grad_preactivation
        second_factor = 16 // grad_out.matrix.dtype.size
        ones, weights = (slots.factors.T.rows(first, 1) for first in (0, second_factor))
        through_down = {A: grad_out, D: slots.hidden, Operand.SOURCES: slots.tokens}
        yield "route"
        yield self._along_m(through_down, self._transposed(Operand.DOWN))
        yield "gate_gradient"
        for target, left, right in (
            (Operand.GRAD_DOWN, grad_out.T, slots.hidden.T),
            (Operand.GRAD_DOWN_BIAS, weights, grad_out.T),
            (Operand.GRAD_B, grad_sums.T, own[A].T),
            (Operand.GRAD_BIAS, ones, grad_sums.T),
        ):
            if target in own:
                yield self._along_k(left, right, own[target])
        yield self._along_m({A: grad_sums, D: slots.outputs}, self._transposed(B))
        yield "combine"

    def _weight(self, operand: Operand) -> Weight:
        quantisation, operands = self._problem.quantisation, {B: self._own[operand]}
        if isinstance(quantisation, BlockScales):
            quantisation, operands[SCALE_B] = BlockScales(), self._own[SCALES_OF[operand]]
        return Weight(operands, quantisation)

    def _transposed(self, operand: Operand) -> Weight:
        operands, quantisation = self._weight(operand)
        if isinstance(quantisation, PackedWeights):
            return Weight(operands, replace(quantisation, is_transposed=True))
        return Weight({B: operands[B].T})

    def _gated(self) -> Weight:
        (operands, quantisation), n = self._weight(B), self._problem.n
        if self._experts.alternates:
            return Weight(operands, quantisation)
        both = operands[B]
        if isinstance(quantisation, PackedWeights):  # whose bytes cannot be cut at any row
            return Weight({B: both, UP: both}, replace(quantisation, up_row=n))
        if isinstance(quantisation, BlockScales):
            quantisation = replace(quantisation, up_row=n)
        return Weight(operands | {B: both.rows(0, n), UP: both.rows(n, n)}, quantisation)

    def _biases(self) -> dict[Operand, Stored]:
        if not (both := self._own.get(BIAS)):
            return {}
        n = self._problem.n
        second, step = (1, 2) if self._experts.alternates else (n, 1)
        return {BIAS: both.T.rows(0, n, step).T, Operand.UP_BIAS: both.T.rows(second, n, step).T}

    def _along_m(self, operands: dict[Operand, Stored], weight: Weight, **terms: Any) -> Gemm:
        operands, offsets = operands | weight.operands, self._slots.offsets
        named: dict[str, Any] = {o.name.lower(): stored.matrix for o, stored in operands.items()}
        grouping = RowGroups(self._experts.count, offsets.matrix, named.pop("sources", None), False)
        scales = {name: named.pop(name) for name in ("scale_a", "scale_b") if name in named}
        aspects: dict[str, Any] = {
            "grouping": grouping,
            "quantisation": replace(weight.quantisation, **scales),
        }
        a, b, d = (named.pop(name) for name in "abd")
        problem = Problem(d.rows, d.cols, a.cols, a, b, d, **aspects | named | terms)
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
