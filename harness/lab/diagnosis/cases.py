"""The problems that `check` tries: on the GPU, in the emulator, and to shrink a failure."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product

from harness.emulator.sizes import geometry_of, small_shape
from harness.spec import BIAS, UP, A, B, D, Kernel, Problem
from harness.spec.arithmetic import round_up
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand

Shape = tuple[int, int, int]  # a memory-bound op ignores K

_SMALL_EXTENTS = (1, 2, 5, 8, 9, 17, 33, 64, 65, 129, 193, 257, 513, 1025)


@dataclass(frozen=True)
class Case:
    """A shape in a layout. By default rows are padded to 128 bytes, which any stage can take."""

    like: Problem  # for all but its shape and layout
    shape: Shape
    dense: bool = False
    odd_pitch: bool = False
    shifted: Operand | None = None
    column_major: tuple[Operand, ...] = ()

    @property
    def problem(self) -> Problem:
        problem = self.like.dense_at(self.shape)
        matrices = {
            operand: self._laid_out(operand, matrix)
            for operand, matrix in problem.operands.items()
            if operand in (A, B, D, UP, self.shifted) and matrix.size
        }
        return problem.with_operands(matrices)

    @property
    def volume(self) -> int:
        m, n, k = self.shape
        return m * n * (max(k, 1) if self.like.op == "gemm" else 1)

    def _laid_out(self, operand: Operand, matrix: Matrix) -> Matrix:
        rows, cols, dtype = matrix.rows, matrix.cols, matrix.dtype
        strides = (1, rows) if operand in self.column_major else (cols + self.odd_pitch, 1)
        one = Matrix.strided(rows, cols, dtype, *strides)
        matrix = one._stacked_like(matrix.batch, rows * (cols + self.odd_pitch))
        if not (self.dense or self.odd_pitch):
            matrix = matrix.aligned_copy()
        return replace(matrix, offset=dtype.size if operand == self.shifted else 0)

    def __str__(self) -> str:
        layouts = [f"{operand.name} column-major" for operand in self.column_major]
        if self.shifted is not None:
            layouts.append(f"{self.shifted.name} shifted by one element")
        if self.odd_pitch:
            layouts.append("rows padded by one element")
        elif self.problem != replace(self, dense=True).problem:
            layouts.append("rows padded to 128 bytes")
        return ", ".join([str(self.problem), *layouts])


def awkward_cases(like: Problem, kernel: Kernel) -> list[Case]:
    *_, step, slots = geometry_of(kernel)
    step, slots = max(64, step), slots or 4
    shapes = [(1, 1, 1), (33, 32, 32), (35, 79, 19), (1752, 4720, 584), (8, 50257, 768)]
    shapes += [(m, 512, 512) for m in (1, 8, 63, 64, 65)]
    shapes += [(136, 264, k) for k in (0, 8, 72, *range(step, step * (2 * slots + 2), step))]
    shapes += [(1408, 1408, 384), (128, 128, 64), (8, 8192, 8192)]  # odd and single clusters
    shapes += [(16768, 128256, 64), (8388736, 8, 8), (8, 8388736, 8)]  # overflowing an index
    shapes += [(8192, 8192, 64), (4096, 4096, 1024)]  # a full GPU, whose blocks drift apart
    cases = [Case(like, shape) for shape in shapes]
    cases += [Case(like, shape, dense=True) for shape in [(35, 79, 19), (8, 50257, 768)]]
    cases.append(Case(like, (64, 64, 64), odd_pitch=True))
    cases += [Case(like, (200, 264, 72), shifted=o) for o in (A, B, D, BIAS) if o in like.operands]
    orders = [(), (A,), (B,), (A, B)] if like.op == "gemm" else [()]
    for shape, order in product([(128, 256, 64), (256, 128, 192)], orders):
        cases.append(Case(like, shape, column_major=order))
    return smallest_first(cases)


def emulated_cases(like: Problem, kernel: Kernel) -> list[Case]:
    """All but the largest two have one tile or one step, since the emulator's time goes by both."""
    rows, cols, step, slots = geometry_of(kernel)
    lap = step * (slots or 1)
    shapes = [(1, 1, 1), (35, 79, 19), small_shape(kernel, like.op)]
    if like.op == "gemm":
        shapes += [(rows, cols, step), *((8, 24, k) for k in (0, lap, lap + 1, 2 * lap + step))]
        shapes += [(8 * rows + 1, 8, 8)] * bool(slots)  # a short K hides no race between tiles
    else:
        shapes += [(520, 520, 1)]  # so that a grid of a few blocks an SM goes round again
    cases = [Case(like, shape) for shape in shapes]
    cases += [Case(like, (35, 79, 19), dense=True), Case(like, (16, 16, 16), odd_pitch=True)]
    cases += [Case(like, (24, 40, 16), shifted=o) for o in (A, B, D, BIAS) if o in like.operands]
    cases += [Case(like, (24, 40, 16), column_major=(A, B))] * (like.op == "gemm")
    own_order = tuple(o for o in (A, B, D) if like.operands[o].is_column_major)
    cases.append(Case(like, small_shape(kernel, like.op), column_major=own_order))
    return smallest_first(cases)


def miniature(case: Case, kernel: Kernel) -> Case:
    """A few tiles, with the same edges: a kernel that needs whole tiles or clusters gets them."""
    rows, cols, step, slots = geometry_of(kernel)
    cluster = (kernel.knobs | kernel.exports).get("CLUSTER", 1)
    periods = (rows * cluster, cols * cluster, step)
    least = (3 * rows, 2 * cols, (slots + 1) * step) if slots else (rows, cols, 2 * step)
    if case.like.op != "gemm":  # its tile is not known, but will divide this
        periods = least = (256, 256, 1)
    m, n, k = (
        min(extent, round_up(fewest, period) + extent % period)
        for extent, fewest, period in zip(case.shape, least, periods, strict=True)
    )
    return replace(case, shape=(m, n, k))


def chosen_cases(problem: Problem) -> list[Case]:
    shape = (problem.m, problem.n, problem.k)
    return smallest_first([Case(problem, shape, dense=True), Case(problem, shape)])


def smaller_cases(case: Case) -> list[Case]:
    """One extent lowered, and each of the others either kept or set to 1."""
    shapes = []
    axes = 3 if case.like.op == "gemm" else 2
    for axis, extent in enumerate(case.shape[:axes]):
        choices = [sorted({min(size, 1), size}) for size in case.shape]
        choices[axis] = [size for size in (*_SMALL_EXTENTS, extent // 2) if 0 < size < extent]
        shapes += [(m, n, k) for m, n, k in product(*choices)]
    return smallest_first(replace(case, shape=shape) for shape in shapes)


def sanitizer_cases(like: Problem) -> list[Case]:
    """Small, as the tools are slow; ragged on every side; and deep enough to lap a ring."""
    deep = (137, 267, 1203 if like.dtype.is_fp8 else 603)
    dense = [(137, 267, 203), (137, 264, 208)]
    return [Case(like, deep), *(Case(like, shape, dense=True) for shape in dense)]


def smallest_first(cases: Iterable[Case]) -> list[Case]:
    distinct: dict[Problem, Case] = {}
    for case in sorted(cases, key=lambda case: case.volume):
        distinct.setdefault(case.problem, case)
    return list(distinct.values())
