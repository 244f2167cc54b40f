"""The bytes that a launch must move, on the routing that the lab times."""

from functools import lru_cache

import numpy as np

from harness.emulator.verdict.product import integer_operands
from harness.spec import Problem, RowGroups
from harness.spec.aspects.experts import Experts
from harness.spec.operands import Operand

SEED = 0  # of all that is timed
_SURE_TO_BE_USED = 1000  # rows for each expert, on average


@lru_cache(maxsize=64)
def bytes_touched(problem: Problem) -> int:
    """The weights of an expert with no token are never read."""
    grouping = problem.grouping
    if not isinstance(grouping, RowGroups | Experts):
        return problem.bytes_moved
    if problem.m >= _SURE_TO_BE_USED * grouping.count:  # and too many to draw in a moment
        return problem.bytes_moved
    drawn = integer_operands(problem, SEED, for_timing=True, with_codes=False)
    if isinstance(grouping, Experts):
        used = len(np.unique(drawn[Operand.EXPERT_IDS]))
    else:
        used = sum(map(bool, grouping.stretches(problem.m, drawn)))
    stacks = (m for m in problem.operands.values() if m.batch and m.batch[0].stride)
    of_one = sum(m.rows * m.cols * m.dtype.size for m in stacks)
    return problem.bytes_moved - (grouping.count - used) * of_one
