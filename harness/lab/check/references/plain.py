"""One product of two ordinary matrices, or a memory-bound op."""

from harness.gpu.cublaslt import Matmul
from harness.gpu.memory import Buffer
from harness.lab.check.bound import Inputs
from harness.lab.check.guarded import Guarded
from harness.lab.check.kernels import Compare
from harness.lab.check.references.reference import Reference
from harness.lab.check.view import View, view_of
from harness.spec import UP, A, B, D, Problem
from harness.spec.dtypes import FP32
from harness.spec.epilogue.operation import Given
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand, address_list


class PlainReference(Reference):
    """cuBLASLt, on aligned row-major copies that are drawn anew from the seed. So it shares no
    mistake about a layout with the kernel under test."""

    def _allocate(self) -> None:
        problem = self._problem
        m, n, k = problem.m, problem.n, problem.k
        self._sums: dict[Operand, Guarded] = {}
        if 0 in (m, n, k):
            return
        dtype = self._format.dtype
        a, b = (Matrix.aligned(rows, k, dtype) for rows in (m, n))
        d = Matrix.aligned(m, n, FP32)
        self._a, self._b = self._array(a), self._array(b)
        self._sums = {o: self._array(d) for o in (B, UP) if o in problem.operands}
        matmul = Matmul(Problem(m, n, k, a, b, d), self._kernels.device)
        self._call = matmul.candidates(1, exact_sums=True)[0]
        self._workspace = Buffer(self._call.workspace_bytes)

    def compute(self, inputs: Inputs, integers: Given) -> Compare:
        problem, kernels = self._problem, self._kernels
        if problem.op != "gemm":
            source = problem.a.T if problem.op == "transpose" else problem.a
            return self._after_epilogue(view_of(source, self._arrays[A].address), inputs)
        if self._sums:
            kernels.fill(self._a.view, inputs, A, like=problem.dtype)
        for weight, sums in self._sums.items():
            kernels.fill(self._b.view, inputs, weight, like=problem.b.dtype)
            places = {A: self._a.address, B: self._b.address, D: sums.address}
            self._call(address_list(places, self._workspace.address), kernels.stream.handle)
        of_b, of_up = (self._sums[o].view if o in self._sums else View() for o in (B, UP))
        job = self._after_epilogue(of_b, inputs)
        job.up = of_up
        return job
