"""A workload's time and peak memory on each side."""

import math
import time
from collections.abc import Mapping
from statistics import median, stdev
from typing import Any

import torch

from harness.comparison.workload import SIDES, Step, Workload

_ROUND_SECONDS = 0.03
_FEWEST_ROUNDS, _USUAL_ROUNDS, _MOST_ROUNDS = 4, 8, 40
_CLOSE_ENOUGH = 0.005  # the standard error of the speed, at which the rounds stop


def warm_up(workload: Workload, steps: int) -> None:
    """Everything that compiles or loads, on both sides."""
    for side in SIDES:
        workload.switch(side)
        for _ in range(steps):
            workload.step()
    getattr(torch, workload.device).synchronize()


def peak_bytes(workload: Workload) -> dict[str, int]:
    """Beyond what was held before the step. Our workspaces come from PyTorch's allocator."""
    peaks = {}
    for side in SIDES:
        workload.switch(side)
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        workload.step()
        peaks[side] = torch.cuda.max_memory_allocated() - held
    return peaks


def race(workload: Workload, steps: Mapping[str, Step], most_seconds: float) -> dict[str, Any]:
    """A row's times. The sides take turns to go first, so that a drifting clock favours neither.

    A step that the CPU limits varies far more than one that the GPU does, so it gets more rounds.
    """

    def seconds(side: str, repeats: int) -> float:
        workload.switch(side)
        steps[side]()  # the first step after a switch is not a usual one
        wait()
        start = time.perf_counter()
        for _ in range(repeats):
            steps[side]()
        wait()
        return (time.perf_counter() - start) / repeats

    wait, is_toy = getattr(torch, workload.device).synchronize, workload.device == "cpu"
    deadline = time.perf_counter() + most_seconds
    repeats = 1 if is_toy else math.ceil(_ROUND_SECONDS / seconds("before", 1))
    samples: dict[str, list[float]] = {side: [] for side in SIDES}
    for rounds in range(1, 2 if is_toy else _MOST_ROUNDS + 1):
        for side in SIDES[:: 1 if rounds % 2 else -1]:
            samples[side].append(seconds(side, repeats))
        if rounds >= _USUAL_ROUNDS and _standard_error(samples) < _CLOSE_ENOUGH:
            break
        if rounds >= _FEWEST_ROUNDS and time.perf_counter() > deadline:
            break
    return {
        "microseconds": {side: round(1e6 * median(times), 1) for side, times in samples.items()},
        "standard_error": None if is_toy else _standard_error(samples),
    }


def _standard_error(samples: Mapping[str, list[float]]) -> float:
    """Of the speed, as a share of it."""
    logs = [math.log(before / after) for before, after in zip(*samples.values(), strict=True)]
    return stdev(logs) / math.sqrt(len(logs))
