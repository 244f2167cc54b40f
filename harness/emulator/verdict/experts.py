"""An expert layer and its gradients in float64, with the most that rounding can move each value.

The bound is a worst case. Each product carries its factors' errors by their absolute values, and
adds that of an fp32 sum. Whatever passes from one launch to the next is rounded to A's type.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from harness.emulator.program import Array
from harness.emulator.verdict.product import Expected, Inputs, Uncertain, matrix_at, numbers_of_a
from harness.emulator.verdict.quantised import through_e4m3
from harness.spec.aspects.block_scales import BlockScales
from harness.spec.aspects.experts import ExpertGradients, Experts
from harness.spec.epilogue.activate import Activate
from harness.spec.epilogue.clamped_swish import ClampedSwish
from harness.spec.operands import BIAS, A, B, D, Operand
from harness.spec.problem import Problem

_ULP = 2.0**-23  # of fp32
_ACTIVATION_ERROR = 64 * _ULP  # as in spec/bound.py
_NUDGE = 2.0**-26  # for a slope: both its own error and float64's stay under an ulp of fp32
_ALL = slice(None)


class _Near(NamedTuple):
    value: Array
    error: Array

    @staticmethod
    def exact(value: Array) -> "_Near":
        return _Near(value, np.zeros_like(value))

    @property
    def most(self) -> Array:
        return abs(self.value) + self.error

    def transposed(self) -> "_Near":
        return _Near(self.value.T, self.error.T)

    def plus(self, other: "_Near") -> "_Near":
        error = self.error + other.error + _ULP * (self.most + other.most)
        return _Near(self.value + other.value, error)

    def times(self, other: "_Near") -> "_Near":
        carried = self.error * other.most + abs(self.value) * other.error
        return _Near(self.value * other.value, carried + _ULP * self.most * other.most)

    def dot(self, other: "_Near") -> "_Near":
        """One addition for each term, which is the most that any kernel makes."""
        carried = self.error @ other.most + abs(self.value) @ other.error
        own = len(other.value) * _ULP * (self.most @ other.most)
        return _Near(self.value @ other.value, carried + own)

    def column_sums(self) -> "_Near":
        return _Near.exact(np.ones((1, len(self.value)))).dot(self)


class _Expert:
    """One of them, on the slots that chose it."""

    def __init__(self, problem: Problem, given: Inputs, number: int, slots: Array) -> None:
        layer = problem.grouping
        assert isinstance(layer, Experts)
        self._problem, self._given, self._number = problem, given, number
        self.tokens, columns = slots // layer.top_k, np.arange(2 * problem.n)
        # B's row for each column of PREACTIVATION.
        self.order = columns.reshape(-1, 2).T.ravel() if layer.alternates else columns
        self.x = _Near.exact(given[A][self.tokens])
        self.weights = _Near.exact(given[Operand.EXPERT_WEIGHTS].reshape(-1, 1)[slots])
        self.gate_up = _Near.exact(self._own(B)[self.order])
        self.bias = _Near.exact(self._own(BIAS, 2 * problem.n)[:, self.order])
        self.down = _Near.exact(self._own(Operand.DOWN))
        self.down_bias = _Near.exact(self._own(Operand.DOWN_BIAS, problem.k))

    def _own(self, operand: Operand, width: int = 0) -> Array:
        return matrix_at(self._given.get(operand, np.zeros((1, width))), (self._number,))

    def _rounded(self, x: _Near) -> _Near:
        dtype = self._problem.dtype
        return _Near(x.value, x.error + dtype.roundoff * x.most + dtype.smallest / 2)

    def _activated(self, sums: _Near) -> tuple[_Near, _Near]:
        """The two factors of the gated activations."""
        halves = zip(np.hsplit(sums.value, 2), np.hsplit(sums.error, 2), strict=True)
        gate, up = (Uncertain(value, error, abs(value)) for value, error in halves)
        for operation in self._problem.operations:
            if isinstance(operation, Activate | ClampedSwish):
                gate, up = operation.reference(gate, {}), operation.up_reference(up, {})
        of_gate = _Near(gate.value, gate.drift + _ACTIVATION_ERROR * gate.size)
        return of_gate, _Near(up.value, up.drift + _ULP * abs(up.value))

    def forward(self) -> tuple[_Near, _Near]:
        """Its rows of PREACTIVATION, and what it adds to D."""
        sums = self.x.dot(self.gate_up.transposed()).plus(self.bias)
        hidden = self._rounded(_Near.times(*self._activated(sums)))
        if isinstance(self._problem.quantisation, BlockScales):
            hidden = _Near(*through_e4m3(*hidden))
        output = self._rounded(hidden.dot(self.down.transposed()).plus(self.down_bias))
        return sums, output.times(self.weights)

    def backward(self, sums: Array) -> dict[Operand, _Near]:
        """From its rows of PREACTIVATION, which are taken as exact."""
        grad_out = _Near.exact(self._given[Operand.GRAD_OUT][self.tokens])
        gate, up = self._activated(_Near.exact(sums))
        # At a kink, PyTorch takes the slope on the side of zero, and ReLU's is 0.
        step = np.where(sums < 0, _NUDGE, -_NUDGE)
        moved = np.hstack([x.value for x in self._activated(_Near.exact(sums + step))])
        slopes = (moved - np.hstack([gate.value, up.value])) / step
        partners = _Near(*map(np.hstack, zip(up, gate, strict=True)))
        of_hidden = self._rounded(grad_out.dot(self.down))
        twice = _Near(*(np.tile(x, 2) for x in of_hidden.times(self.weights)))
        slope = _Near(slopes, _ACTIVATION_ERROR * (1 + abs(sums)))
        of_sums = self._rounded(twice.times(partners).times(slope))
        as_in_b = _Near(*(x[:, self.order.argsort()] for x in of_sums))
        hidden = gate.times(up)
        of_weights = of_hidden.times(hidden).transposed().column_sums().transposed()
        return {
            D: self._rounded(of_sums.dot(self.gate_up)),
            Operand.GRAD_B: as_in_b.transposed().dot(self.x),
            Operand.GRAD_BIAS: as_in_b.column_sums(),
            Operand.GRAD_DOWN: grad_out.transposed().dot(self._rounded(hidden.times(self.weights))),
            Operand.GRAD_DOWN_BIAS: self._rounded(self.weights).transposed().dot(grad_out),
            Operand.GRAD_EXPERT_WEIGHTS: of_weights.plus(grad_out.dot(self.down_bias.transposed())),
        }


def layer_outputs(problem: Problem, inputs: Inputs) -> Iterator[Expected]:
    """Also those that the problem does not ask for. A skipped slot has no row of PREACTIVATION."""
    layer = problem.grouping
    assert isinstance(layer, Experts)
    given = {operand: x.astype(np.float64) for operand, x in inputs.items()}
    given[A], numbers = numbers_of_a(problem, inputs), problem.quantisation.numbers
    given[B] = numbers(B, inputs, 2 * problem.n, problem.k)
    given[Operand.DOWN] = numbers(Operand.DOWN, inputs, problem.k, problem.n)
    ids, first = inputs[Operand.EXPERT_IDS].ravel(), 0
    terms, of_weights = (np.zeros((2, len(ids), width)) for width in (problem.k, 1))  # by slot
    for number in range(layer.count):
        slots = np.flatnonzero(ids == number)
        expert, rows = _Expert(problem, given, number, slots), slice(first, first + len(slots))
        first = rows.stop
        if isinstance(layer, ExpertGradients):
            gradients = expert.backward(given[Operand.PREACTIVATION][rows])
            terms[:, slots] = gradients.pop(D)
            of_weights[:, slots] = gradients.pop(Operand.GRAD_EXPERT_WEIGHTS)
            yield from (Expected(o, (number,), _ALL, *x) for o, x in gradients.items())
        else:
            sums, terms[:, slots] = expert.forward()
            yield Expected(Operand.PREACTIVATION, (), rows, *sums)
    by_token = (2, problem.m, layer.top_k)
    yield Expected(Operand.GRAD_EXPERT_WEIGHTS, (), _ALL, *of_weights.reshape(by_token))
    each = _Near(*terms.reshape(*by_token, problem.k))
    error = each.error + layer.top_k * _ULP * each.most
    yield Expected(D, (), _ALL, each.value.sum(axis=1), error.sum(axis=1))
