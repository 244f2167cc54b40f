"""An expert layer: cuBLASLt for each expert's two GEMMs, and experts.cuh round them."""

import math
from typing import cast

import numpy as np

from harness.gpu.memory import Buffer
from harness.lab.check.bound import Inputs, bound_for
from harness.lab.check.guarded import Guarded
from harness.lab.check.kernels import Combining, Compare, Gating
from harness.lab.check.references.products import Products
from harness.lab.check.references.reference import Reference
from harness.lab.check.view import View, view_of
from harness.spec import BIAS, A, B, D, Problem
from harness.spec.aspects.experts import Experts
from harness.spec.dtypes import FP32, INT32
from harness.spec.epilogue.operation import Given, Values
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand


class ExpertsReference(Reference):
    """Its arrays have a row for each place: the tokens' slots, sorted by expert."""

    @staticmethod
    def bytes_needed(problem: Problem) -> int:
        m, n, k = problem.m, problem.n, problem.k
        places = m * cast(Experts, problem.grouping).top_k
        return FP32.size * (places * (3 * n + k) + 3 * m * k + 2 * n * k)

    def _allocate(self) -> None:
        problem = self._problem
        self._layer = cast(Experts, problem.grouping)
        m, n, k, places = problem.m, problem.n, problem.k, problem.m * self._layer.top_k
        self._token_of, self._expert_of, self._place_of = (
            self._array(Matrix.dense(1, places, INT32)) for _ in range(3)
        )
        self._halves, self._outputs, self._want, self._slack = (
            self._array(Matrix.aligned(*shape, FP32))
            for shape in ((places, 2 * n), (places, k), (m, k), (m, k))
        )
        self._gated = self._array(Matrix.aligned(places, n, problem.dtype))
        self._squares = Buffer(2 * FP32.size * places)
        self._products = Products(self._kernels, self._format.dtype)

    def compute(self, inputs: Inputs, integers: Given) -> Compare:
        problem, products = self._problem, self._products
        arrays = self._format.numbers(self._kernels, self._arrays)
        n, k = problem.n, problem.k
        stretches = self._route(integers[Operand.EXPERT_IDS])
        for buffer in (self._halves.buffer, self._outputs.buffer, self._squares):
            buffer.fill(0, self._kernels.stream)
        for expert, places in enumerate(stretches):
            tokens = products.copy_of(self._tokens_at(arrays[A], places))
            weight = products.copy_of(arrays[B].part(expert, range(2 * n), range(k)))
            products.multiply(tokens, weight, k, self._halves, places)
        self._gate(inputs)
        for expert, places in enumerate(stretches):
            gated = products.copy_of(self._gated.part(0, places, range(n)))
            weight = products.copy_of(arrays[Operand.DOWN].part(expert, range(k), range(n)))
            products.multiply(gated, weight, n, self._outputs, places)
        self._combine(inputs)
        self._kernels.stream.synchronize()  # before the numbers are freed
        # All that is left to allow for is the output's own rounding.
        bound = bound_for(problem.replace(k=0, operations=()), inputs)
        return Compare(arrays[D].view, self._want.view, slack=self._slack.view, bound=bound)

    def _route(self, ids: Values) -> list[range]:
        """Returns each expert's places. Those of the skipped slots come last."""
        count = self._layer.count
        experts = np.where((ids >= 0) & (ids < count), ids, count).ravel()
        slots = experts.argsort(kind="stable")
        self._token_of.upload(slots // self._layer.top_k)
        self._expert_of.upload(np.where(experts[slots] < count, experts[slots], -1))
        self._place_of.upload(np.where(experts < count, slots.argsort(), -1))
        starts = experts[slots].searchsorted(range(count + 1)).tolist()
        return list(map(range, starts, starts[1:]))

    def _tokens_at(self, tokens: Guarded, places: range) -> View:
        x = tokens.matrix
        rows = Matrix(len(places), x.cols, x.dtype, x.row_stride, x.col_stride)
        row_of = self._token_of.address + places.start * INT32.size
        return view_of(rows, tokens.address, row_of)

    def _bias(self, operand: Operand, length: int) -> View:
        bias = self._arrays.get(operand)
        return bias.line_for_each(self._expert_of, length) if bias else View()

    def _gate(self, inputs: Inputs) -> None:
        problem, typical = self._problem, self._format.typical_term(inputs)
        self._kernels.launch(
            "gate",
            Gating(
                self._halves.view,
                self._bias(BIAS, 2 * problem.n),
                self._gated.view,
                bound_for(problem.replace(d=problem.a), inputs, typical_term=typical),
                *((2, 1) if self._layer.alternates else (1, problem.n)),
                -1 if problem.limit is None else problem.limit,
                self._format.hidden_roundoff,
                self._squares.address,
            ),
        )

    def _combine(self, inputs: Inputs) -> None:
        problem = self._problem
        deviation = math.sqrt(self._format.mean_square(inputs, Operand.DOWN))
        down = problem.replace(k=problem.n, d=problem.a, operations=())
        typical = deviation / math.sqrt(max(problem.n, 1))
        never_whole = Inputs(inputs.seed, for_peer=inputs.for_peer)
        self._kernels.launch(
            "combine",
            Combining(
                self._outputs.view,
                self._bias(Operand.DOWN_BIAS, problem.k),
                self._arrays[Operand.EXPERT_WEIGHTS].view,
                self._want.view,
                self._slack.view,
                bound_for(down, never_whole, typical_term=typical),
                deviation,
                self._place_of.address,
                self._squares.address,
            ),
        )
