"""Picks configurations by their predicted time."""

from collections import Counter
from functools import cache

import numpy as np

from harness.ops.gemm.config import Config, Traits, all_configs
from harness.ops.gemm.model import Columns, microseconds, work_of
from harness.spec.device import DeviceSpec
from harness.spec.problem import Problem

_SHORTLIST, _ALIKE, _TRUSTED = 14, 2, 3


def best_config(problem: Problem, device: DeviceSpec) -> Config:
    columns = _columns(Traits.of(problem))
    return columns.configs[int(np.argmin(microseconds(problem, columns, device)))]


def shortlist(problem: Problem, device: DeviceSpec) -> list[Config]:
    """What is worth timing: the few best, then the best of each kind, in case the model errs."""
    columns = _columns(Traits.of(problem))
    times = microseconds(problem, columns, device)
    chosen: list[Config] = []
    kinds = Counter[tuple[object, ...]]()
    for index in np.argsort(times, kind="stable"):
        if len(chosen) == _SHORTLIST or times[index] > 1.3 * times.min():
            break
        config = columns.configs[index]
        kind = (config.kernel, config.block_m, config.swapped, config.schedule > 0)
        kinds[kind] += 1
        if len(chosen) < _TRUSTED or kinds[kind] <= _ALIKE:
            chosen.append(config)
    return chosen


def predicted(problem: Problem, configs: list[Config], device: DeviceSpec) -> list[float]:
    return microseconds(problem, Columns(configs), device).tolist()


def waves(problem: Problem, config: Config, device: DeviceSpec) -> float:
    return float(work_of(problem, Columns([config]), device).waves[0])


@cache
def _columns(traits: Traits) -> Columns:
    return Columns(all_configs(traits))
