"""A GEMM on cuBLASLt: fused where it can be, and otherwise followed by our epilogue kernel."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from harness.gpu.chain import Chain, Place
from harness.gpu.cublaslt import Algorithm, Call, Matmul
from harness.gpu.device import Device
from harness.gpu.launcher import WORKSPACE, Launcher, Runnable
from harness.ops.kernels import copy_steps, steps_of
from harness.spec.dtypes import FP16, FP32, DType
from harness.spec.errors import Unsupported
from harness.spec.matmul_arguments import sums_of
from harness.spec.matrix import BASE_ALIGNMENT, Matrix
from harness.spec.operands import BIAS, SCALE_A, UP, A, B, C, D, Operand
from harness.spec.problem import Problem
from harness.spec.route import Route

CANDIDATES = 16  # that a search asks the heuristic for
_SUMS_BYTES = 32 << 20  # of fp32 sums at a time; with cuBLASLt's own, a workspace of 64 MiB


@dataclass(frozen=True)
class Offer:
    route: Route
    run: Runnable
    algorithm: Algorithm


def offers(
    problem: Problem,
    device: Device,
    exact: bool = True,
    algorithm: Algorithm | None = None,
    count: int = 1,
) -> list[Offer]:
    """Up to `count` ways for cuBLASLt to do it, best first, or just that of a tuned `algorithm`.

    `exact` rounds only once, as `matmul` promises. A baseline is not held to that.
    """
    refusal = None
    for fused, copies in _attempts(problem, device):
        plan = _Plan(problem, device, fused, copies, exact)
        try:
            calls = plan.calls(count, algorithm)
        except Unsupported as error:  # and nothing else: any other error is a real one
            refusal = refusal or str(error)
            continue
        names = [*(f"repack {operand.name}" for operand in copies), "cublaslt"]
        route = Route(
            " + ".join(names if fused else [*names, _kernel_name(problem)]), refusal or "", "cublas"
        )
        return [Offer(route, plan.runnable(call), call.algorithm) for call in calls]
    raise Unsupported(f'{refusal}: use backend="custom"')


def _kernel_name(problem: Problem) -> str:
    return (
        "bias kernel"
        if problem.bias
        else "activation kernel"
        if problem.activation
        else "epilogue kernel"
    )


def _attempts(problem: Problem, device: Device) -> Iterator[tuple[bool, dict[Operand, Matrix]]]:
    """Whether to fuse, and which inputs to copy, from the fastest way to the most general."""
    inputs = {operand: m for operand, m in problem.operands.items() if operand in (A, B, UP)}

    def row_major(matrix: Matrix, dtype: DType) -> Matrix:
        return Matrix.dense(matrix.rows, matrix.cols, dtype).aligned_copy()

    def is_usable(matrix: Matrix) -> bool:
        if matrix.dtype.size == 1:
            return matrix.is_row_major and matrix.alignment >= 16
        return matrix.is_row_major or matrix.is_column_major

    needed = {o: row_major(m, m.dtype) for o, m in inputs.items() if not is_usable(m)}
    if problem.up and needed.get(B, problem.b) != needed.get(
        UP, problem.up
    ):  # one call serves both
        needed |= {operand: row_major(inputs[operand], problem.dtype) for operand in (B, UP)}
    yield True, needed
    yield False, needed
    if problem.dtype.size == 1 and device.capability >= (8, 9):  # fp16 holds every fp8 value
        yield False, {operand: row_major(matrix, FP16) for operand, matrix in inputs.items()}


class _Plan:
    def __init__(
        self,
        problem: Problem,
        device: Device,
        fused: bool,
        copies: dict[Operand, Matrix],
        exact: bool,
    ) -> None:
        self._original, self._device, self._fused = problem, device, fused
        self._copies, self._exact = copies, exact
        self._problem = problem.with_operands(copies)
        self._sum_type = FP32 if exact else problem.d.dtype
        row_bytes = problem.n * FP32.size * (2 if problem.up else 1)
        # In steps of 16 rows, so that every band is as aligned as cuBLASLt's best kernels want.
        self._band = max(16, _SUMS_BYTES // row_bytes // 16 * 16) if exact else problem.m

    def calls(self, count: int, algorithm: Algorithm | None) -> list[Call]:
        problem = self._problem if self._fused else self._product(self._rows(0))
        matmul = Matmul(problem, self._device)
        if self._exact and problem.epilogue != "none" and not _is_aligned(problem):
            raise Unsupported("on unaligned operands, cuBLASLt rounds before its epilogue too")
        # Asked even for a tuned algorithm: a refusal means that it belongs to a later attempt.
        calls = matmul.candidates(count, self._exact)
        return [Call(matmul, algorithm)] if algorithm else calls

    def runnable(self, call: Call) -> Runnable:
        if self._fused and not self._copies:
            return call
        chain = Chain()
        places = {operand: self._copy(chain, operand) for operand in self._copies}
        if self._fused:
            chain.append(call, {**places, WORKSPACE: chain.reserve(call.workspace_bytes)})  # type: ignore[dict-item]
        else:
            self._in_bands(chain, call, places)
        return chain

    def _copy(self, chain: Chain, operand: Operand) -> Place:
        source, copy, spec = (
            self._original.operands[operand],
            self._copies[operand],
            self._device.spec,
        )
        if source.dtype == copy.dtype:
            steps = copy_steps(A, source, D, copy, spec)
        else:  # a bias add with no bias only converts
            steps = steps_of("bias_add", Problem.memory_bound("bias_add", source, copy), spec)
        place = chain.reserve(copy.extent[1])
        chain.append(Launcher(steps, self._device), {A: (operand, 0), D: place})
        return place

    def _in_bands(self, chain: Chain, call: Call, places: dict[Operand, Place]) -> None:
        problem, knobs = self._problem, {"NARROW_SUMS": int(self._sum_type.size == 2)}
        starts = range(0, problem.m, self._band)
        bands = {band.m: band for band in (self._rows(starts[-1]), self._rows(0))}
        calls = {
            rows: call
            if rows == call.matmul.problem.m
            else Matmul(self._product(band), self._device).candidates(1, self._exact)[0]
            for rows, band in bands.items()
        }
        finishers = {
            rows: Launcher(steps_of("epilogue", band, self._device.spec, knobs), self._device)
            for rows, band in bands.items()
        }
        _, sums = chain.reserve(max(finisher.workspace_bytes for finisher in finishers.values()))
        scratch = chain.reserve(max(call.workspace_bytes for call in calls.values()))
        for start in starts:
            rows = min(self._band, problem.m - start)
            moved: dict[int, Place] = {}
            for operand, step in _row_steps(problem).items():
                source, offset = places.get(operand, (operand, 0))
                moved[operand] = source, offset + start * step
            for index, weight in enumerate((B, UP) if problem.up else (B,)):
                target = WORKSPACE, sums + index * finishers[rows].workspace_bytes // 2
                own: dict[int, Place] = {A: moved[A], B: places.get(weight, (weight, 0)), D: target}
                chain.append(calls[rows], own | {WORKSPACE: scratch})
            chain.append(finishers[rows], moved | {WORKSPACE: (WORKSPACE, sums)})

    def _rows(self, start: int) -> Problem:
        """The band of rows that begins at `start`, as a problem of its own."""
        problem = self._problem
        rows = min(self._band, problem.m - start)
        if rows == problem.m:
            return problem
        bands = {}
        for operand, step in _row_steps(problem).items():
            matrix = problem.operands[operand]
            offset = math.gcd(matrix.offset, self._band * step, BASE_ALIGNMENT) % BASE_ALIGNMENT
            extent = {"cols": rows} if operand == SCALE_A else {"rows": rows}
            bands[operand] = replace(matrix, offset=offset, **extent)  # type: ignore[arg-type]
        return replace(problem.with_operands(bands), m=rows)

    def _product(self, band: Problem) -> Problem:
        sums = sums_of(band, self._sum_type)[0]
        return Problem(
            band.m,
            band.n,
            band.k,
            band.a,
            band.b,
            sums,
            fast_accum=band.fast_accum and band.dtype.size == 1,
        )


def _is_aligned(problem: Problem) -> bool:
    return all(
        matrix.alignment >= 16
        and (matrix.cols if matrix.is_row_major else matrix.rows) * matrix.dtype.size % 16 == 0
        for operand, matrix in problem.operands.items()
        if operand in (A, B, C, D, BIAS)
    )


def _row_steps(problem: Problem) -> dict[Operand, int]:
    """The bytes from one row of the problem to the next, in each operand that has rows."""
    steps = {o: m.row_stride * m.dtype.size for o, m in problem.operands.items() if o in (A, C, D)}
    if problem.scale_a and problem.scale_a.size > 1:
        steps[SCALE_A] = problem.scale_a.col_stride * FP32.size
    return steps
