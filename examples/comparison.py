"""Measures workloads before and after `accelerate`. A worker process runs these functions."""

import gc
import math
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from statistics import median, stdev
from typing import Any

import torch
import transformers
import workloads
from architectures import Scale
from catalogue import COMPILED_GRAPH, GRAPH, WORKLOADS
from conditions import conditions
from workloads import Result, Workload

from harness.torch import accelerate, record

_SIDES = ("before", "after")
_ROUND_SECONDS, _FEWEST_ROUNDS, _MOST_ROUNDS = 0.03, 8, 40
_CLOSE_ENOUGH = 0.005  # the standard error of the speed, at which the rounds stop
_WARM_UPS = 3  # a compiled graph is captured on its second step, and replayed from its third


def machine(tiny: bool) -> dict[str, Any] | None:
    return conditions(tiny, transformers=transformers.__version__)


def record_shapes(names: Sequence[str], path: Path, tiny: bool) -> None:
    with record(path), torch.compiler.set_stance("force_eager"):
        for name in names:
            try:
                _built(name, tiny).step()
            except Exception:  # it will fail again, and be reported, when it is measured
                traceback.print_exc()


def warm_up(name: str, tiny: bool) -> Workload:
    """Everything that compiles or loads, on both sides."""
    workload = _built(name, tiny)
    for side in _SIDES:
        _switch(workload, side)
        for _ in range(1 if tiny else _WARM_UPS):
            workload.step()
    getattr(torch, Scale(tiny).device).synchronize()
    return workload


def prepare(name: str, tiny: bool) -> None:
    warm_up(name, tiny)
    torch.cuda.empty_cache()  # other workers share the GPU


def measure(name: str, tiny: bool) -> dict[str, Any]:
    workload, mode = warm_up(name, tiny), WORKLOADS[name].mode
    row: dict[str, Any] = {"title": workload.title}
    if not tiny and mode != COMPILED_GRAPH:  # whose memory is all set aside beforehand
        row["peak_bytes"] = {side: _peak_bytes(workload, side) for side in _SIDES}
    capture = _captured if mode == GRAPH and not tiny else lambda workload, side: workload.step
    steps = {side: capture(workload, side) for side in _SIDES}
    samples = _race(workload, steps, Scale(tiny))
    row["microseconds"] = {side: round(1e6 * median(times), 1) for side, times in samples.items()}
    row["standard_error"] = None if tiny else _standard_error(samples)
    results = []
    for side in _SIDES:
        _switch(workload, side)
        results.append([[tensor.clone() for tensor in part] for part in steps[side]()])
    return row | {"difference": _differences(results)}


@lru_cache(maxsize=1)  # so a worker with one compiled workload compiles it once
def _built(name: str, tiny: bool) -> Workload:
    gc.collect()
    torch.cuda.empty_cache()
    entry = WORKLOADS[name]
    if not tiny:  # the default stream cannot be captured
        torch.cuda.synchronize()
        is_captured = entry.mode == GRAPH
        torch.cuda.set_stream(torch.cuda.Stream() if is_captured else torch.cuda.default_stream())
    return getattr(workloads, entry.builder)(entry.size, Scale(tiny))


def _switch(workload: Workload, side: str) -> None:
    accelerate(workload.model, enabled=side == "after")


def _captured(workload: Workload, side: str) -> Callable[[], Result]:
    _switch(workload, side)
    workload.step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):  # the one that is warm
        result = workload.step()

    def replay() -> Result:
        graph.replay()
        return result

    return replay


def _peak_bytes(workload: Workload, side: str) -> int:
    """Beyond what was held before the step. Our workspaces come from PyTorch's allocator."""
    _switch(workload, side)
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    workload.step()
    return torch.cuda.max_memory_allocated() - held


def _race(
    workload: Workload, steps: Mapping[str, Callable[[], Result]], scale: Scale
) -> dict[str, list[float]]:
    """The sides take turns to go first, so that a drifting clock favours neither.

    A step that the CPU limits varies far more than one that the GPU does, so it gets more rounds.
    """

    def seconds(side: str, repeats: int) -> float:
        _switch(workload, side)
        steps[side]()  # the first step after a switch is not a usual one
        wait()
        start = time.perf_counter()
        for _ in range(repeats):
            steps[side]()
        wait()
        return (time.perf_counter() - start) / repeats

    wait = getattr(torch, scale.device).synchronize
    repeats = 1 if scale.tiny else math.ceil(_ROUND_SECONDS / seconds("before", 1))
    samples: dict[str, list[float]] = {side: [] for side in _SIDES}
    for index in range(1 if scale.tiny else _MOST_ROUNDS):
        for side in _SIDES[:: -1 if index % 2 else 1]:
            samples[side].append(seconds(side, repeats))
        if index + 1 >= _FEWEST_ROUNDS and _standard_error(samples) < _CLOSE_ENOUGH:
            break
    return samples


def _standard_error(samples: Mapping[str, list[float]]) -> float:
    """Of the speed, as a share of it."""
    logs = [math.log(before / after) for before, after in zip(*samples.values(), strict=True)]
    return stdev(logs) / math.sqrt(len(logs))


def _differences(results: Sequence[Any]) -> dict[str, float | None]:
    """Of the tensor that differs most, as a share of its norm. None where that is not finite."""
    worst = {}
    for name, before, after in zip(("outputs", "gradients"), *results, strict=True):
        pairs = zip(before, after, strict=True)
        if shares := [(y.float() - x).norm() / x.float().norm() for x, y in pairs]:
            share = torch.stack(shares).max().item()
            worst[name] = share if math.isfinite(share) else None
    return worst
