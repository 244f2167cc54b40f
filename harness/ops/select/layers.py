"""The few configurations that serve one weight at every M, and which of them each range gets.

They follow from the weight and the GPU alone, so a result's bits never depend on what ran before,
or on which builds have finished.
"""

from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from threading import Lock

import numpy as np

from harness.kernels.families import FAMILIES
from harness.kernels.family import Column, Columns, Config
from harness.ops.select.ranking import costed
from harness.ops.select.reuse import already_built
from harness.spec import DeviceSpec, Problem
from harness.spec.matrix import Matrix
from harness.spec.operands import BY_ROW, A
from harness.spec.ranges import TOPS

MOST_BUILDS, _RIVALS_A_SIZE = 8, 4
_BEYOND = 4 * TOPS[-1]  # stands for every larger M
_WORTH_A_BUILD = 0.002  # of the mean time, over all sizes
# Two sizes an octave, half of them odd, so that no tile is favoured by dividing them all.
_SAMPLED = np.array([8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 704, 1024, 1472, 2048, 2880,
                     4096, 5824, 8192, 11584, 16384, _BEYOND])[:, None]  # fmt: skip
# Ranking holds the GIL, so threads gain nothing by it, and each would list the same candidates.
_RANKING = Lock()


@dataclass(frozen=True)
class Builds:
    configs: list[Config]
    by_range: list[tuple[Config, float]]  # for each of `TOPS` and `_BEYOND`, with its regret


def for_layer(problem: Problem, device: DeviceSpec) -> tuple[Config, float]:
    if not problem.a.is_row_major:  # a weight's gradient, whose M is the weight's own
        return already_built(problem, device)
    by_range = builds_for(problem, device).by_range
    return by_range[bisect_left(TOPS, problem.m)]


def builds_for(problem: Problem, device: DeviceSpec) -> Builds:
    m = TOPS[-1]
    by_row = {
        o: Matrix.dense(m, x.cols, x.dtype) for o, x in problem.operands.items() if o in BY_ROW
    }
    by_row[A] = Matrix.aligned(m, problem.k, problem.dtype)
    with _RANKING:
        return _builds(problem.with_operands(by_row).replace(m=m), device)


@lru_cache(1024)
def _builds(problem: Problem, device: DeviceSpec) -> Builds:
    every, times = costed(problem, device, _SAMPLED)
    chosen = _covering(times)
    # To judge them at every range against all that are offered would take ten times as long.
    rivals = sorted({*chosen, *np.argsort(times)[:, :_RIVALS_A_SIZE].flat})
    sizes = np.array([*TOPS, _BEYOND])[:, None]
    times = np.hstack([
        FAMILIES[name].cost(problem, Columns(list(own)), device, sizes)
        for name, own in groupby((every[index] for index in rivals), key=attrgetter("kernel"))
    ])  # fmt: skip
    regrets = times[:, np.searchsorted(rivals, chosen)] / times.min(axis=1, keepdims=True)
    picks = [every[chosen[place]] for place in regrets.argmin(axis=1)]
    by_range = list(zip(picks, regrets.min(axis=1).tolist(), strict=True))
    return Builds(list(dict.fromkeys(picks)), by_range)


def _covering(times: Column) -> list[int]:
    """Greedily, the columns that bring each row's least time nearest to the least of all."""
    shares = times / times.min(axis=1, keepdims=True)
    # The first must make sense at every size, which one that splits the last wave may not.
    chosen, reached = list[int](), np.full((len(times), 1), np.inf)
    for _ in range(MOST_BUILDS):
        means = np.minimum(shares, reached).mean(axis=0)
        if chosen and reached.mean() - means.min() < _WORTH_A_BUILD:
            break
        chosen.append(int(means.argmin()))
        reached = np.minimum(shares[:, chosen[-1:]], reached)
    # An early choice was a compromise that later ones may have made needless, so try each again.
    for place in 2 * [*range(len(chosen))] if len(chosen) > 1 else []:
        rest = shares[:, chosen[:place] + chosen[place + 1 :]].min(axis=1, keepdims=True)
        chosen[place] = int(np.minimum(shares, rest).mean(axis=0).argmin())
    return chosen
