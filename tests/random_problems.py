"""Seeded GEMM problems with every kind of layout, and configurations to run them on."""

import random
from dataclasses import replace

from harness.kernels.families import FAMILIES
from harness.kernels.repacking import after_repacking
from harness.ops.select.ranking import best_config
from harness.spec import Problem
from harness.spec.dtypes import BF16, E4M3, E5M2, FP16, FP32
from harness.spec.epilogue.activate import ACTIVATIONS
from harness.spec.matrix import Matrix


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


def random_problem(seed, most=700, dtypes=(FP16, BF16, BF16, E4M3, E5M2), shape=None):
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
        problem = replace(problem, activation=draw.choice(ACTIVATIONS))
    if draw.random() < (0.7 if narrow else 0.05):
        problem = replace(problem, scale_out=Matrix.dense(1, 1, FP32))
    elif not is_fp8 and not narrow and draw.random() < 0.15:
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


def problems_of_one_kind(seed, count, device):
    """One draw of types, layouts and epilogue, on `count` shapes.

    A new kernel costs a second to compile, so the shapes lie round the first one, and closer to it
    after each that would need another kernel.
    """
    dtypes, most = (*3 * (FP16, BF16, BF16, E4M3, E5M2), FP32), 700 if seed % 4 else 3000
    first, draw, spread = random_problem(seed, most, dtypes), random.Random(seed), 0.5

    def kernel_of(problem):
        problem = after_repacking(problem)
        return problem.dtype.size == 4 or (best_config(problem, device), problem.defines)

    def near(size):
        """In steps of 16, so that every line stays as aligned as it was."""
        moved = size + 16 * round(draw.uniform(-1, 1) * (1 + spread * size / 16))
        return moved if moved > 0 else size

    wanted, found, tried = kernel_of(first), [first], {first}
    for attempt in range(10 * count):
        shape = (near(first.m), near(first.n), near(first.k))
        if attempt > 2 * count:  # within a tile or a step, where alignment allows
            shape = tuple(max(1, size - draw.randrange(9)) for size in shape)
        problem = random_problem(seed, most, dtypes, shape)
        if problem in tried:
            continue
        tried.add(problem)
        if attempt >= 7 * count or kernel_of(problem) == wanted:
            found.append(problem)
        else:
            spread *= 0.6
        if len(found) == count:
            return found
    raise AssertionError(f"seed {seed} has too few shapes")


def random_config(seed, problem):
    draw, steps = random.Random(seed), -(-problem.k * problem.dtype.size // 128)
    kernel = draw.choice(["persistent", "persistent", "skinny"])
    configs = FAMILIES[kernel].configs(after_repacking(problem)).configs
    if kernel == "skinny":
        return draw.choice([config for config in configs if config.splits <= steps])
    return replace(draw.choice(configs), zigzag=draw.randrange(2))
