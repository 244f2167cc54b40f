"""A call with a shared input, as ordinary products."""

import numpy as np

from harness.kernels.family import Column
from harness.spec import Problem
from harness.spec.aspects.aspect import SINGLE
from harness.spec.matrix import Matrix


def joined(problem: Problem) -> Problem:
    """One product with all their columns, which costs about the same."""
    n = sum(product.n for product in problem.side_by_side)
    b = Matrix.strided(n, problem.k, problem.b.dtype, problem.b.row_stride)
    return problem.replace(n=n, b=b, d=Matrix.dense(problem.m, n, problem.d.dtype), grouping=SINGLE)


def rounds_for(tiles: list[Column], workers: Column) -> Column:
    """How many tiles a worker takes in turn, where it takes them all from one product."""
    fewest = np.ceil(sum(tiles) / workers)
    fits = sum(np.ceil(own / fewest) for own in tiles) <= workers
    return np.where(fits, fewest, np.ceil(sum(tiles) / np.maximum(workers - len(tiles) + 1, 1)))
