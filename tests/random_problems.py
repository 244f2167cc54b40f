"""Shapes that share a kernel, and configurations, for the seeded problems of `random_problem`."""

import random
from dataclasses import replace

from harness.kernels.families import FAMILIES
from harness.kernels.repacking import after_repacking
from harness.ops.select.ranking import best_config
from harness.spec.dtypes import BF16, E4M3, E5M2, FP16, FP32
from tools.random_gemms.dense import random_problem

KINDS = 230  # that the GPU's test of the public `matmul` draws
BACKENDS = ("custom", "auto", "cublas", "custom", "auto") * 2  # one for each shape of a kind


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
