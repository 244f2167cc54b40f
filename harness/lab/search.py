"""Finds the fastest of many candidates without timing each of them at length."""

from collections.abc import Callable, Mapping
from itertools import islice
from statistics import median
from typing import TypeVar

from harness.gpu.launcher import Runnable
from harness.lab.check.kernels import LabKernels
from harness.lab.rotation import Rotation
from harness.lab.timing import Race

_FINALISTS, _FIRST_ROUNDS, _FINAL_ROUNDS = 4, 2, 5

Name = TypeVar("Name")


def ranking(samples: Mapping[Name, list[float]]) -> list[Name]:
    return sorted(samples, key=lambda name: median(samples[name]))


def fastest(
    candidates: Mapping[Name, Runnable],
    rotation: Rotation,
    kernels: LabKernels,
    sustained: bool = False,
    is_right: Callable[[Name], bool] = lambda _: True,
    announce: Callable[[Name], None] = lambda _: None,
) -> Name | None:
    """A few rounds for all, then more for the leaders. The winner must then be timed afresh."""
    race, leaders = Race(candidates, rotation, kernels, announce), list(candidates)
    if len(leaders) > _FINALISTS:
        leaders = ranking(race.run(rounds=_FIRST_ROUNDS))
    finalists = list(islice(filter(is_right, leaders), _FINALISTS))
    if len(finalists) > 1:
        finalists = ranking(race.run(sustained, 1 if sustained else _FINAL_ROUNDS, finalists))
    return finalists[0] if finalists else None
