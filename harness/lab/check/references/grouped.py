"""A batch, groups whose offsets the host drew, or one product of converted factors."""

import math

import numpy as np

from harness.lab.check.bound import Inputs
from harness.lab.check.formats import format_of
from harness.lab.check.formats.format import Arrays
from harness.lab.check.guarded import Guarded
from harness.lab.check.kernels import Compare
from harness.lab.check.references.products import Products
from harness.lab.check.references.reference import Reference
from harness.lab.check.view import View, view_of
from harness.spec import SCALE_A, A, B, C, Problem, RowGroups
from harness.spec.aspects.batch import Batch
from harness.spec.dtypes import FP32, INT32
from harness.spec.epilogue.operation import Given
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand


class GroupedReference(Reference):
    """Its sums hold the matrices of D one under another."""

    @staticmethod
    def bytes_needed(problem: Problem) -> int:
        copies = problem.grouping.products * (problem.m + problem.n) * problem.k
        return (
            FP32.size * problem.d.size * (1 + problem.numerics.tf32)
            + format_of(problem).dtype.size * copies
        )

    def _allocate(self) -> None:
        d = self._problem.d
        rows = math.prod((axis.size for axis in d.batch), start=d.rows)
        self._sums = self._array(Matrix.aligned(rows, d.cols, FP32))
        self._in_tf32 = self._array(self._sums.matrix) if self._problem.numerics.tf32 else None
        self._products = Products(self._kernels, self._format.dtype)

    def compute(self, inputs: Inputs, integers: Given) -> Compare:
        numbers = self._format.numbers(self._kernels, self._arrays)
        job = self._after_epilogue(self._sums.view, inputs)
        self._multiply(numbers, integers, self._sums, to_tf32=False)
        if self._in_tf32:  # which allows rounding to nearest, and does not demand it
            self._multiply(numbers, integers, self._in_tf32, to_tf32=True)
            job.other = self._in_tf32.view
        self._kernels.stream.synchronize()  # before the numbers are freed
        return job

    def _multiply(self, numbers: Arrays, integers: Given, sums: Guarded, to_tf32: bool) -> None:
        problem, products, a, b = self._problem, self._products, numbers[A], numbers[B]
        sums.buffer.fill(0, self._kernels.stream)
        if isinstance(problem.grouping, Batch):  # in one call: there may be a great many
            factors = products.copy_of(a.view, to_tf32), products.copy_of(b.view, to_tf32)
            every_row = range(sums.matrix.rows)
            products.multiply(*factors, problem.k, sums, every_row, problem.grouping.products)
            return
        for rows, depth, place in problem.grouping.groups(problem.m, problem.k, integers):
            (index,) = place or (0,)
            of_a = products.copy_of(a.part(index, rows, depth), to_tf32)
            of_b = products.copy_of(b.part(index, range(problem.n), depth), to_tf32)
            above = index * problem.m if problem.d.batch else 0
            own = range(above + rows.start, above + rows.stop)
            products.multiply(of_a, of_b, len(depth), sums, own)


class RowGroupsReference(GroupedReference):
    """Each row takes its own group's bias, and one that is in no group takes nothing."""

    def _allocate(self) -> None:
        super()._allocate()
        line = Matrix.dense(1, self._problem.m, INT32)
        self._group_of, self._itself = self._array(line), self._array(line)

    def compute(self, inputs: Inputs, integers: Given) -> Compare:
        m, grouping = self._problem.m, self._problem.grouping
        group_of = np.full((1, m), -1)
        for rows, _, (index,) in grouping.groups(m, self._problem.k, integers):
            group_of[0, rows.start : rows.stop] = index
        self._group_of.upload(group_of)
        self._itself.upload(np.where(group_of < 0, -1, np.arange(m)))
        job = super().compute(inputs, integers)
        if isinstance(grouping, RowGroups) and not grouping.zeroes_the_rest:
            job.got.rows = int((group_of >= 0).sum())  # and the rest must stay erased
        return job

    def _term(self, operand: Operand) -> View:
        array = self._arrays[operand]
        if operand == C:
            return view_of(array.matrix, array.address, self._itself.address)
        if operand == SCALE_A:
            return super()._term(operand)
        return array.line_for_each(self._group_of, self._problem.n)
