"""What a format answers for. As it stands, it is that of operands with no scales along K."""

import math
from collections.abc import Mapping

from harness.lab.check.bound import Inputs
from harness.lab.check.guarded import Guarded
from harness.lab.check.kernels import LabKernels
from harness.lab.check.view import View
from harness.spec import A, B, Problem
from harness.spec.aspects.experts import Experts
from harness.spec.dtypes import FP16, DType
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand

Arrays = Mapping[Operand, Guarded]
WEIGHTS = (B, Operand.DOWN)


class Format:
    hidden_roundoff = 0.0  # of an expert layer's gated activations, beyond that of A's type

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @property
    def dtype(self) -> DType:
        """It holds the numbers of both factors, as fp16 holds every fp8 value."""
        return FP16 if self.problem.dtype.is_fp8 else self.problem.dtype

    def expanded(self) -> dict[Operand, Matrix]:
        """The factors that are not their own numbers, and how `numbers` lays those out."""
        return {}

    def draw(self, kernels: LabKernels, view: View, inputs: Inputs, operand: Operand) -> None:
        kernels.fill(view, inputs, operand, times=self.shrinking(operand))

    def numbers(self, kernels: LabKernels, arrays: Arrays) -> Arrays:
        """With each factor as the numbers that it stands for."""
        copies = {o: Guarded(matrix, kernels.stream) for o, matrix in self.expanded().items()}
        for operand, copy in copies.items():
            self._expand(kernels, arrays, operand, copy)
        return {**arrays, **copies}

    def mean_square(self, inputs: Inputs, operand: Operand) -> float:
        """Of a factor's numbers. Where scales make rows differ, it is that of a large row."""
        return inputs.mean_square * self.shrinking(operand) ** 2

    def typical_term(self, inputs: Inputs) -> float:
        return math.sqrt(self.mean_square(inputs, A) * self.mean_square(inputs, B))

    def shrinking(self, operand: Operand) -> float:
        """An expert layer's weights keep its sums near 1, as a model's do, or fp16 would overflow.

        It is a power of two, so that sums of integers stay exact.
        """
        if not isinstance(self.problem.grouping, Experts) or operand not in WEIGHTS:
            return 1
        return 2.0 ** -round(math.log2(max(self.shape_of(operand)[1], 1)) / 2)

    def shape_of(self, operand: Operand) -> tuple[int, int]:
        """A factor's rows and depth, however it is stored."""
        m, n, k = self.problem.m, self.problem.n, self.problem.k
        gated = isinstance(self.problem.grouping, Experts)
        return {A: (m, k), B: (n * (1 + gated), k), Operand.DOWN: (k, n)}[operand]

    def _expand(self, kernels: LabKernels, arrays: Arrays, operand: Operand, copy: Guarded) -> None:
        raise NotImplementedError


def large_mean(mean: float, most: float, count: int) -> float:
    """What the mean of `count` draws seldom passes."""
    return mean + (most - mean) * min(1, 1.5 / math.sqrt(max(count, 1)))


def mean_square_of_scales(powers_of_two: bool, count: int) -> float:
    """Of the `count` in one row, as `factor` in random.cuh draws them."""
    if powers_of_two:
        return large_mean((0.25**2 + 0.5**2) / 2, 0.5**2, count)
    return large_mean(0.75**2 + 1 / 12, 1.25**2, count)
