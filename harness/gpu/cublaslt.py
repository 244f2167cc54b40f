"""cuBLASLt, asked for a row-major product.

It works in column order, where our D is its D transposed. So it computes `B @ A.T`: our B is its
first operand and our A its second, and its bias, one value a row, has our length N.
"""

import ctypes
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from nvmath.bindings import cublasLt as lt  # noqa: N813

from harness.gpu.cublaslt_batches import batch_stride, set_batch, why_not_strided
from harness.gpu.device import Device
from harness.gpu.program import CUBLASLT_NOT_SUPPORTED
from harness.gpu.requirements import cublas_has_row_scales
from harness.spec.dtypes import FP32
from harness.spec.epilogue.activate import Activate
from harness.spec.epilogue.add_bias import AddBias
from harness.spec.epilogue.add_residual import AddResidual
from harness.spec.epilogue.scale import Scale
from harness.spec.errors import KernelError, MachineError, Unsupported
from harness.spec.formats import Granularity
from harness.spec.matrix import Matrix
from harness.spec.operands import BIAS, SCALE_A, SCALE_B, A, B, C, D
from harness.spec.problem import Problem

ALGORITHM_BYTES = 64
ROUNDS_IN_PLACE = "where `c` is `out`, cuBLASLt may round the product before it adds"
WORKSPACE_BYTES = 32 << 20  # the default of 0 would cripple the baseline

DATA_TYPES = {"fp32": 0, "fp16": 2, "bf16": 14, "e4m3": 28, "e5m2": 29}
_COMPUTE_32F, _COMPUTE_32F_PEDANTIC, _COMPUTE_32F_FAST_TF32 = 68, 69, 77
_INVALID_VALUE = 7
_SCALE_FOR_EACH_ROW = 3
_POINTERS = {BIAS: "BIAS_POINTER", SCALE_A: "B_SCALE_POINTER", SCALE_B: "A_SCALE_POINTER"}
_OPERATIONS = (Scale, AddResidual, AddBias, Activate)
_EPILOGUES = {
    "none": lt.Epilogue.DEFAULT,
    "bias": lt.Epilogue.BIAS,
    "relu": lt.Epilogue.RELU,
    "gelu": lt.Epilogue.GELU,
    "bias_relu": lt.Epilogue.RELU_BIAS,
    "bias_gelu": lt.Epilogue.GELU_BIAS,
}


@cache
def version() -> str:
    try:
        number = lt.get_version()
    except RuntimeError as error:
        raise MachineError(
            f"cuBLASLt did not load ({str(error).splitlines()[0]}): run `python -m harness doctor`"
        ) from None
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


@cache
def handle(device: Device) -> int:
    version()
    with device.current():
        return lt.create()


@dataclass(frozen=True)
class Algorithm:
    opaque: bytes  # valid for one version of cuBLASLt
    workspace_bytes: int
    waves: float

    @staticmethod
    def from_result(result: Any) -> "Algorithm":
        opaque = result["algo"].tobytes()
        return Algorithm(opaque, int(result["workspace_size"]), float(result["waves_count"]))


class Matmul:
    """cuBLASLt's description of one problem. Raises `Unsupported` for one that it cannot state."""

    def __init__(self, problem: Problem, device: Device, tensor_cores: bool = True) -> None:
        require_expressible(problem)
        self.problem, self.handle = problem, handle(device)
        allowed = _COMPUTE_32F_FAST_TF32 if problem.numerics.tf32 else _COMPUTE_32F
        self.compute_type = allowed if tensor_cores else _COMPUTE_32F_PEDANTIC
        self.description = lt.matmul_desc_create(self.compute_type, DATA_TYPES["fp32"])
        self._free_later(lt.matmul_desc_destroy, self.description)
        self._set("TRANSA", ctypes.c_int32(problem.b.is_row_major))
        self._set("TRANSB", ctypes.c_int32(not problem.a.is_row_major))
        self._set("EPILOGUE", ctypes.c_uint32(_EPILOGUES[problem.epilogue]))
        if problem.bias:
            # Left undeclared, a bias of another type is read as the output's, with no error.
            self._set("BIAS_DATA_TYPE", ctypes.c_int32(DATA_TYPES[problem.bias.dtype.name]))
            if stride := batch_stride(problem.bias):
                self._set("BIAS_BATCH_STRIDE", ctypes.c_int64(stride))
        if problem.fast_accum:
            self._set("FAST_ACCUM", ctypes.c_int8(1))
        if problem.formats[0].scales is Granularity.ROW:
            self._set("A_SCALE_MODE", ctypes.c_int32(_SCALE_FOR_EACH_ROW))
            self._set("B_SCALE_MODE", ctypes.c_int32(_SCALE_FOR_EACH_ROW))
        self.pointers = {o: name for o, name in _POINTERS.items() if o in problem.operands}
        for operand, name in self.pointers.items():
            # The heuristic takes the alignment from these, and reads nothing.
            self._set(name, ctypes.c_uint64(256 + problem.operands[operand].offset))
        self.matrices = (problem.b, problem.a, problem.c or problem.d, problem.d)
        self.data_types = [DATA_TYPES[matrix.dtype.name] for matrix in self.matrices]
        self.layouts = [self._layout(matrix) for matrix in self.matrices]
        self._scalars = (ctypes.c_float * 2)(problem.alpha, problem.beta if problem.c else 0)
        self._lock = threading.Lock()  # some addresses are part of the shared description

    def with_rows(self, m: int) -> "Matmul":
        """Another M, with no batch, and any C laid out as D. It shares the description."""
        twin = object.__new__(Matmul)
        vars(twin).update(vars(self), _owner_of_description=self)
        twin.problem = problem = self.problem.with_rows(m)
        twin.matrices = (problem.b, problem.a, problem.d, problem.d)
        output = twin._layout(problem.d)
        twin.layouts = [self.layouts[0], twin._layout(problem.a), output, output]
        return twin

    def candidates(self, count: int = 16, exact_sums: bool = False) -> list["Call"]:
        """The heuristic's picks, best first. `exact_sums` rules out split-K in 16 bits."""
        results, found = np.zeros(count, lt.matmul_heuristic_result_dtype), ctypes.c_int32()
        preference = _preference(tuple(matrix.alignment for matrix in self.matrices), exact_sums)
        try:
            lt.matmul_algo_get_heuristic(
                self.handle, self.description, *self.layouts, preference,
                count, results.ctypes.data, ctypes.addressof(found),
            )  # fmt: skip
        except lt.cuBLASLtError as error:
            if not is_refusal(error.status, self.problem):
                raise KernelError(f"cuBLASLt failed on {self.problem}: {error}") from None
        usable = [result for result in results[: found.value] if result["state"] == 0]
        if not usable:
            raise Unsupported(f"cuBLASLt has no kernel for {_particulars(self.problem)}")
        return [Call(self, Algorithm.from_result(result)) for result in usable]

    def adopt(self, opaque: bytes) -> "Call | None":
        """A stored algorithm, or None if this version of cuBLASLt cannot run it on the problem."""
        call = Call(self, Algorithm(opaque, 0, 0))
        result = np.zeros(1, lt.matmul_heuristic_result_dtype)
        try:
            lt.matmul_algo_check(
                self.handle, self.description, *self.layouts, call.address, result.ctypes.data
            )
        except lt.cuBLASLtError:
            return None
        workspace, waves = int(result[0]["workspace_size"]), float(result[0]["waves_count"])
        is_usable = result[0]["state"] == 0 and workspace <= WORKSPACE_BYTES
        return Call(self, Algorithm(opaque, workspace, waves)) if is_usable else None

    def run(self, algorithm: int, workspace_bytes: int, at: Sequence[int], stream: int) -> None:
        scalars, (b, a, c, d) = ctypes.addressof(self._scalars), self.layouts
        with self._lock:
            for operand, name in self.pointers.items():
                self._set(name, ctypes.c_uint64(at[operand]))
            try:
                lt.matmul(
                    self.handle, self.description, scalars, at[B], b, at[A], a,
                    scalars + 4, at[C if self.problem.c else D], c, at[D], d,
                    algorithm, at[-1], workspace_bytes, stream,
                )  # fmt: skip
            except lt.cuBLASLtError as error:
                kind = Unsupported if error.status == CUBLASLT_NOT_SUPPORTED else KernelError
                raise kind(f"cuBLASLt failed on {self.problem}: {error}") from None

    def _set(self, name: str, value: Any) -> None:
        attribute = lt.MatmulDescAttribute[name]
        lt.matmul_desc_set_attribute(self.description, attribute, *by_address(value))

    def _layout(self, matrix: Matrix) -> int:
        shape = (matrix.cols, matrix.rows) if matrix.is_row_major else (matrix.rows, matrix.cols)
        layout = lt.matrix_layout_create(DATA_TYPES[matrix.dtype.name], *shape, matrix.pitch)
        self._free_later(lt.matrix_layout_destroy, layout)
        if (products := self.problem.grouping.products) > 1:
            set_batch(layout, matrix, products)
        return layout

    def _free_later(self, destroy: Callable[[int], None], pointer: int) -> None:
        weakref.finalize(self, destroy, pointer).atexit = False


class Call:
    """One algorithm on one problem: a `Runnable`."""

    def __init__(self, matmul: Matmul, algorithm: Algorithm) -> None:
        self.matmul, self.algorithm = matmul, algorithm
        self.workspace_bytes = algorithm.workspace_bytes
        self._opaque = (ctypes.c_uint64 * (ALGORITHM_BYTES // 8)).from_buffer_copy(algorithm.opaque)
        self.address = ctypes.addressof(self._opaque)

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        self.matmul.run(self.address, self.workspace_bytes, addresses, stream)


@cache  # and never freed: there are only so many alignments
def _preference(alignments: tuple[int, ...], exact_sums: bool) -> int:
    wishes: dict[str, Any] = {"MAX_WORKSPACE_BYTES": ctypes.c_uint64(WORKSPACE_BYTES)}
    for letter, alignment in zip("ABCD", alignments, strict=True):
        wishes[f"MIN_ALIGNMENT_{letter}_BYTES"] = ctypes.c_uint32(alignment)
    if exact_sums:
        wishes["REDUCTION_SCHEME_MASK"] = ctypes.c_uint32(lt.ReductionScheme.COMPUTE_TYPE)
    preference = lt.matmul_preference_create()
    for name, value in wishes.items():
        attribute = lt.MatmulPreferenceAttribute[name]
        lt.matmul_preference_set_attribute(preference, attribute, *by_address(value))
    return preference


def by_address(value: Any) -> tuple[int, int]:
    return ctypes.addressof(value), ctypes.sizeof(value)


def is_refusal(status: int, problem: Problem) -> bool:
    """Whether the heuristic's error only says that it has no kernel for this problem."""
    if status != _INVALID_VALUE:
        return status == CUBLASLT_NOT_SUPPORTED
    # It calls some pairings of types invalid, such as an fp32 bias with a 16-bit output. fp8 has
    # many such rules. A plain GEMM on wider inputs has none, so there the mistake would be ours.
    is_plain = problem.epilogue == "none" and not problem.c and not problem.dtype.is_fp8
    return not is_plain and len({matrix.dtype for matrix in problem.operands.values()}) > 1


def fuses(problem: Problem) -> bool:
    """Whether it has an epilogue of this kind, on any layout."""
    known = all(isinstance(operation, _OPERATIONS) for operation in problem.operations)
    # Its own fp8 output takes only fp8 inputs, and a C of another type.
    return known and not problem.d.dtype.is_fp8 and problem.epilogue in _EPILOGUES


def rounds_twice_in_place(problem: Problem) -> bool:
    """Where C is D, its fastest kernels round the product before they add it."""
    return problem.in_place and problem.d.dtype != FP32


def require_expressible(problem: Problem) -> None:
    if 0 in (problem.m, problem.n, problem.k):
        raise Unsupported("cuBLASLt takes no empty problem")
    if problem.aspects and (reason := why_not_strided(problem)):
        raise Unsupported(reason)
    if not fuses(problem):
        kind = problem.epilogue if problem.epilogue not in _EPILOGUES else "such"
        raise Unsupported(f"cuBLASLt has no {kind} epilogue")
    if not all(m.is_row_major or m.is_column_major for m in (problem.a, problem.b)):
        raise Unsupported("cuBLASLt needs the rows or the columns of A and B to be contiguous")
    if not all(m.is_row_major for m in (problem.d, problem.c, problem.bias) if m):
        raise Unsupported("cuBLASLt needs the rows of C, D and the bias to be contiguous")
    if problem.c and problem.c.dtype != problem.d.dtype:
        raise Unsupported("cuBLASLt needs C in the output's type")
    scales = [scale for scale in (problem.scale_a, problem.scale_b) if scale]
    if scales and not problem.dtype.is_fp8:
        raise Unsupported("cuBLASLt scales only fp8 inputs")
    by_row = sum(own.scales is Granularity.ROW for own in problem.formats)
    if by_row == 1:
        raise Unsupported("cuBLASLt takes scales by row only for both operands")
    if by_row and not cublas_has_row_scales():
        raise Unsupported("cuBLASLt takes scales by row only from 12.9")
    if any(scale.alignment < 16 for scale in scales):  # its heuristic does not notice
        raise Unsupported("cuBLASLt needs its scales dense, and even a single one on 16 bytes")


def _particulars(problem: Problem) -> str:
    types = ", ".join(f"{o.name} in {matrix.dtype}" for o, matrix in problem.operands.items())
    return f"{problem.shape} with {types}, at these alignments"
