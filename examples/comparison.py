"""Measures one workload before and after `accelerate`."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import median
from typing import Any

import torch
from torch import Tensor
from workloads import Workload

from harness.torch import accelerate

_SIDES = ("before", "after")
_ROUND_SECONDS = 0.04
_EAGER_ROUNDS, _GRAPH_ROUNDS = 4, 10


def compare(workload: Workload, device: str) -> Iterator[dict[str, Any]]:
    """Yields figures as they come, so that a failure loses only the later ones."""
    try:
        yield _differences("eager", [_step(workload, side) for side in _SIDES])
        steps = dict.fromkeys(_SIDES, workload.step)
        yield {"eager_microseconds": _race(workload, steps, device, _EAGER_ROUNDS)}
        if device == "cpu":
            return
        yield {"peak_bytes": {side: _peak_bytes(workload, side) for side in _SIDES}}
        graphs, results = zip(*(_capture(workload, side) for side in _SIDES), strict=True)
        replays = {side: graph.replay for side, graph in zip(_SIDES, graphs, strict=True)}
        yield {"graph_microseconds": _race(workload, replays, device, _GRAPH_ROUNDS)}
        yield _differences("graph", results)
    finally:
        accelerate(workload.model, enabled=False)


def _step(workload: Workload, side: str) -> tuple[list[Tensor], list[Tensor]]:
    accelerate(workload.model, enabled=side == "after")
    return workload.step()


def _capture(workload: Workload, side: str) -> tuple[Any, Any]:
    graph = torch.cuda.CUDAGraph()
    # On the stream that the eager steps have warmed up.
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        result = _step(workload, side)
    return graph, result


def _peak_bytes(workload: Workload, side: str) -> int:
    """Beyond what was held before the step. Our workspaces come from PyTorch's allocator."""
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    _step(workload, side)
    return torch.cuda.max_memory_allocated() - held


def _race(
    workload: Workload, runs: Mapping[str, Callable[[], object]], device: str, rounds: int
) -> dict[str, float]:
    """The sides take turns to go first, so that a drifting clock favours neither."""

    def seconds(side: str, repeats: int) -> float:
        accelerate(workload.model, enabled=side == "after")
        wait()
        start = time.perf_counter()
        for _ in range(repeats):
            runs[side]()
        wait()
        return (time.perf_counter() - start) / repeats

    wait = getattr(torch, device).synchronize
    repeats = math.ceil(_ROUND_SECONDS / min(seconds(side, 2) for side in _SIDES))
    samples: dict[str, list[float]] = {side: [] for side in _SIDES}
    for index in range(rounds):
        for side in _SIDES[:: -1 if index % 2 else 1]:
            samples[side].append(seconds(side, repeats))
    return {side: round(1e6 * median(times), 1) for side, times in samples.items()}


def _differences(mode: str, results: Sequence[Any]) -> dict[str, Any]:
    """Of the tensor that differs most, as a share of its norm. None where that is not finite."""
    worst = {}
    for name, before, after in zip(("outputs", "gradients"), *results, strict=True):
        pairs = zip(before, after, strict=True)
        if shares := [(y.float() - x).norm() / x.float().norm() for x, y in pairs]:
            share = torch.stack(shares).max().item()
            worst[name] = share if math.isfinite(share) else None
    return {f"{mode}_difference": worst}
