"""What every reference answers for."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from harness.lab.check.bound import Inputs, bound_for
from harness.lab.check.formats import format_of
from harness.lab.check.guarded import Guarded
from harness.lab.check.kernels import Compare, LabKernels
from harness.lab.check.view import View, view_of
from harness.spec import BIAS, SCALE_A, SCALE_B, C, D, Problem
from harness.spec.epilogue.operation import Given
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand


class Reference(ABC):
    """It may read the arrays of the kernel under test, so it is computed before that runs."""

    def __init__(
        self,
        problem: Problem,
        arrays: Mapping[Operand, Guarded],
        kernels: LabKernels,
        fp16_sums: bool = False,
    ) -> None:
        self._problem, self._arrays, self._kernels = problem, arrays, kernels
        self._fp16_sums, self._format = fp16_sums, format_of(problem)
        self._allocate()

    @staticmethod
    def bytes_needed(problem: Problem) -> int:
        """Roughly, on the GPU, and apart from the numbers of quantised factors."""
        return problem.bytes_moved + (2 * problem.d.size if problem.op == "gemm" else 0)

    @abstractmethod
    def _allocate(self) -> None: ...

    @abstractmethod
    def compute(self, inputs: Inputs, integers: Given) -> Compare:
        """`integers` are the operands that the host drew, such as the offsets."""

    def comparisons(self, inputs: Inputs, integers: Given) -> dict[Operand, Compare]:
        """For each output. D's comes last."""
        return {D: self.compute(inputs, integers)}

    def _array(self, matrix: Matrix) -> Guarded:
        return Guarded(matrix, self._kernels.stream)

    def _after_epilogue(self, sums: View, inputs: Inputs) -> Compare:
        """The comparison of D with these sums, once the epilogue has been applied to them."""
        problem = self._problem
        own = {o for operation in problem.operations for o in operation.operands}
        terms = (
            self._term(operand) if operand in own else View()
            for operand in (C, BIAS, SCALE_A, SCALE_B, Operand.SCALE_OUT)
        )
        bound = bound_for(problem, inputs, self._fp16_sums, self._format.typical_term(inputs))
        return Compare(self._arrays[D].view, sums, *terms, bound=bound)

    def _term(self, operand: Operand) -> View:
        """An operand of the epilogue. A bias or a scale is repeated to the shape of the output."""
        array = self._arrays[operand]
        if operand == C:
            return array.view
        line = array.matrix
        stride = line.col_stride if line.cols > 1 else 0
        down, across = (stride, 0) if operand == SCALE_A else (0, stride)
        spread = Matrix(self._problem.m, self._problem.n, line.dtype, down, across)
        return view_of(spread.along(*line.batch), array.address)
