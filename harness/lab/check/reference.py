"""The right answer before its epilogue: cuBLAS's product, computed to fp32."""

from harness.gpu.cublaslt import Matmul
from harness.gpu.memory import Buffer
from harness.lab.check.bound import Inputs
from harness.lab.check.guarded import Guarded
from harness.lab.check.kernels import LabKernels, View
from harness.spec.dtypes import FP32
from harness.spec.matrix import Matrix
from harness.spec.operands import A, B, D, address_list
from harness.spec.problem import Problem


class Reference:
    """Works on aligned row-major copies of its own, so it shares no mistake about a layout with
    the kernel under test, and no kernel can spoil its inputs."""

    def __init__(self, problem: Problem, kernels: LabKernels) -> None:
        m, n, k = problem.m, problem.n, problem.k
        self._kernels, self._call = kernels, None
        self.view = View()  # reads as zeros
        if 0 in (m, n, k):
            return
        a, b = (Matrix.dense(rows, k, problem.dtype).aligned_copy() for rows in (m, n))
        d = Matrix.dense(m, n, FP32).aligned_copy()
        self._arrays = {A: Guarded(a, kernels.stream), B: Guarded(b, kernels.stream)}
        self._arrays[D] = Guarded(d, kernels.stream)
        self.view = self._arrays[D].view
        matmul = Matmul(Problem(m, n, k, a, b, d), kernels.device)
        self._call = matmul.candidates(1, exact_sums=True)[0]
        self._workspace = Buffer(self._call.workspace_bytes)

    def compute(self, inputs: Inputs) -> None:
        if self._call is None:
            return
        for operand in (A, B):
            self._kernels.fill(self._arrays[operand].view, inputs, operand)
        places = {operand: array.address for operand, array in self._arrays.items()}
        self._call(address_list(places, self._workspace.address), self._kernels.stream.handle)
