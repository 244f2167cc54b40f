"""Measures workloads before and after `accelerate`. A worker process runs these functions."""

import gc
import traceback
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers
import workloads
from architectures import Scale
from catalogue import COMPILED_GRAPH, GRAPH, WORKLOADS

from harness.comparison import timing
from harness.comparison.accuracy import accuracy
from harness.comparison.conditions import conditions
from harness.comparison.workload import SIDES, Result, Step, Workload
from harness.torch import record

_MOST_SECONDS = 10  # of one workload's rounds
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
    workload = _built(name, tiny)
    timing.warm_up(workload, 1 if tiny else _WARM_UPS)
    return workload


def prepare(name: str, tiny: bool) -> None:
    warm_up(name, tiny)
    torch.cuda.empty_cache()  # other workers share the GPU


def measure(name: str, tiny: bool) -> dict[str, Any]:
    workload, mode = warm_up(name, tiny), WORKLOADS[name].mode
    row: dict[str, Any] = {"title": workload.title}
    if not tiny and mode != COMPILED_GRAPH:  # whose memory is all set aside beforehand
        row["peak_bytes"] = timing.peak_bytes(workload)
    capture = _captured if mode == GRAPH and not tiny else lambda workload, side: workload.step
    steps = {side: capture(workload, side) for side in SIDES}
    return row | timing.race(workload, steps, _MOST_SECONDS) | accuracy(workload, steps)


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


def _captured(workload: Workload, side: str) -> Step:
    workload.switch(side)
    workload.step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):  # the one that is warm
        result = workload.step()

    def replay() -> Result:
        graph.replay()
        return result

    return replay
