"""Seeded single products, with every kind of layout and epilogue."""

import random
from collections.abc import Sequence

from harness.spec import Problem
from harness.spec.dtypes import BF16, E4M3, E5M2, FP16, FP32, DType
from harness.spec.epilogue.activate import ACTIVATIONS
from harness.spec.matrix import Matrix


def any_layout(draw: random.Random, rows: int, cols: int, dtype: DType) -> Matrix:
    """Mostly what TMA takes, so that the copies do not hide the kernels' own layouts."""
    transposed, line = draw.random() < 0.4, 16 // dtype.size
    length, step = rows if transposed else cols, 2 if draw.random() < 0.07 else 1
    pitch, shift = (length * step + line - 1) // line * line + line * draw.randrange(3), 0
    if draw.random() < 0.25:
        pitch, shift = length * step + draw.randrange(3), draw.randrange(3)
    strides = (step, pitch) if transposed else (pitch, step)
    return Matrix.strided(rows, cols, dtype, *strides, shift * dtype.size)


def extent(draw: random.Random, most: int) -> int:
    size = round(most ** draw.uniform(0.0, 1.0) if draw.random() < 0.3 else draw.uniform(1, most))
    return -(-size // 8) * 8 if draw.random() < 0.6 else size


def random_problem(
    seed: int,
    most: int = 700,
    dtypes: Sequence[DType] = (FP16, BF16, BF16, E4M3, E5M2),
    shape: tuple[int, int, int] | None = None,
) -> Problem:
    """With a `shape`, all else is as the seed alone would have it."""
    draw = random.Random(seed)
    m, n, k = extent(draw, most), extent(draw, most), extent(draw, 2 * most)
    m, n, k = shape or (m, n, k)
    dtype = draw.choice(dtypes)
    is_fp8 = dtype.is_fp8
    output = draw.choice([BF16, FP16, FP32] if is_fp8 else [dtype, dtype, FP32])
    a = any_layout(draw, m, k, dtype)
    b = any_layout(draw, n, k, draw.choice([E4M3, E5M2]) if is_fp8 else dtype)
    narrow = draw.choice([E4M3, E5M2]) if draw.random() < 0.15 else None
    d = (
        any_layout(draw, m, n, narrow or output)
        if draw.random() < 0.4
        else Matrix.dense(m, n, narrow or output)
    )
    problem = Problem(m, n, k, a, b, d, fast_accum=is_fp8 and draw.random() < 0.5)
    if draw.random() < 0.5:
        problem = problem.replace(activation=draw.choice(ACTIVATIONS))
    if draw.random() < (0.7 if narrow else 0.05):
        problem = problem.replace(scale_out=Matrix.dense(1, 1, FP32))
    elif not is_fp8 and not narrow and draw.random() < 0.15:
        return problem.replace(up=any_layout(draw, n, k, dtype))
    if draw.random() < 0.5:
        kind = draw.choice([output, FP32])
        problem = problem.replace(
            bias=Matrix.strided(1, n, kind, n, 1, draw.choice([0, kind.size]))
        )
    if draw.random() < 0.3:
        problem = problem.replace(c=any_layout(draw, m, n, output), beta=draw.choice([1.0, 0.3]))
    if is_fp8 or draw.random() < 0.1:
        scales = (Matrix.dense(1, draw.choice([1, length]), FP32) for length in (m, n))
        problem = problem.replace(**dict(zip(("scale_a", "scale_b"), scales, strict=True)))
    return problem.replace(alpha=draw.choice([1.0, 1.0, 0.5, -0.7]))
