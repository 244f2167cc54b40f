"""Seeded GEMM problems with every kind of layout, and configurations to run them on."""

import random
from dataclasses import replace

from harness.ops.gemm.config import Traits, all_configs
from harness.ops.gemm.custom import after_repacking
from harness.spec import Problem
from harness.spec.dtypes import BF16, E4M3, E5M2, FP16, FP32
from harness.spec.matrix import Matrix
from harness.spec.problem import ACTIVATIONS


def any_layout(draw, rows, cols, dtype):
    """Mostly what TMA takes, so that the copies do not hide the kernels' own layouts."""
    transposed, line = draw.random() < 0.4, 16 // dtype.size
    length, step = rows if transposed else cols, 2 if draw.random() < 0.07 else 1
    pitch, shift = (length * step + line - 1) // line * line + line * draw.randrange(3), 0
    if draw.random() < 0.25:
        pitch, shift = length * step + draw.randrange(3), draw.randrange(3)
    strides = (step, pitch) if transposed else (pitch, step)
    return Matrix.strided(rows, cols, dtype, *strides, shift * dtype.size)


def extent(draw, most):
    size = round(most ** draw.uniform(0.0, 1.0) if draw.random() < 0.3 else draw.uniform(1, most))
    return -(-size // 8) * 8 if draw.random() < 0.6 else size


def random_problem(seed, most=700, dtypes=(FP16, BF16, BF16, E4M3, E5M2)):
    draw = random.Random(seed)
    m, n, k = extent(draw, most), extent(draw, most), extent(draw, 2 * most)
    dtype = draw.choice(dtypes)
    is_fp8 = dtype.size == 1
    output = draw.choice([BF16, FP16, FP32] if is_fp8 else [dtype, dtype, FP32])
    a = any_layout(draw, m, k, dtype)
    b = any_layout(draw, n, k, draw.choice([E4M3, E5M2]) if is_fp8 else dtype)
    d = any_layout(draw, m, n, output) if draw.random() < 0.4 else Matrix.dense(m, n, output)
    problem = Problem(m, n, k, a, b, d, fast_accum=is_fp8 and draw.random() < 0.5)
    if draw.random() < 0.5:
        problem = replace(problem, activation=draw.choice(ACTIVATIONS))
    if not is_fp8 and draw.random() < 0.15:
        return replace(problem, up=any_layout(draw, n, k, dtype))
    if draw.random() < 0.5:
        kind = draw.choice([output, FP32])
        problem = replace(
            problem, bias=Matrix.strided(1, n, kind, n, 1, draw.choice([0, kind.size]))
        )
    if draw.random() < 0.3:
        problem = replace(problem, c=any_layout(draw, m, n, output), beta=draw.choice([1.0, 0.3]))
    if is_fp8 or draw.random() < 0.1:
        scales = (Matrix.dense(1, draw.choice([1, length]), FP32) for length in (m, n))
        problem = replace(problem, **dict(zip(("scale_a", "scale_b"), scales, strict=True)))
    return replace(problem, alpha=draw.choice([1.0, 1.0, 0.5, -0.7]))


def random_config(seed, problem):
    draw, steps = random.Random(seed), -(-problem.k * problem.dtype.size // 128)
    kernel = draw.choice(["persistent", "persistent", "skinny"])
    configs = all_configs(Traits.of(after_repacking(problem)))
    return draw.choice([c for c in configs if c.kernel == kernel and c.splits <= steps])
