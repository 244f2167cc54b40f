"""Measures the model of a config. The `model` command's worker processes run these functions."""

import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
import transformers

from harness.comparison import timing
from harness.comparison.accuracy import accuracy
from harness.comparison.building import build
from harness.comparison.conditions import conditions
from harness.comparison.gemm_time import reach
from harness.comparison.request import Request
from harness.comparison.usual import usual_workloads
from harness.comparison.workload import SIDES, Workload
from harness.spec.errors import MachineError

_LAYERS_THAT_SHOW_EVERY_SHAPE = 4
_LOADED: dict[Request, tuple[list[Workload], list[str]]] = {}  # one model at most


def machine(tiny: bool) -> dict[str, Any]:
    if found := conditions(tiny, transformers=transformers.__version__):
        return found
    raise MachineError(
        f"PyTorch {torch.__version__} sees no GPU: run `python -m harness doctor`, or add --tiny "
        "to try the command on the CPU"
    )


def prepare(request: Request) -> None:
    """Compiles and loads the model's kernels, while other workers do the same for theirs."""
    layers = min(request.layers or _LAYERS_THAT_SHOW_EVERY_SHAPE, _LAYERS_THAT_SHOW_EVERY_SHAPE)
    for workload in _load(replace(request, layers=layers), room=3)[0]:
        timing.warm_up(workload, 1)


def titles(request: Request) -> list[str]:
    return [workload.title for workload in _load(request)[0]]


def measure(request: Request, index: int, most_seconds: float) -> dict[str, Any]:
    workloads, notes = _load(request)
    workload = workloads[index]
    row: dict[str, Any] = {"title": workload.title, "notes": notes}
    steps = dict.fromkeys(SIDES, workload.step)
    with _within_memory():
        timing.warm_up(workload, 1)
        if not request.tiny:
            row["peak_bytes"] = timing.peak_bytes(workload)
        row |= timing.race(workload, steps, most_seconds)
        row |= accuracy(workload, steps) | {"reach": reach(workload)}
    if not row["reach"]:
        row["notes"] = [*notes, f"{request.title} has no matrix product with a weight to reach."]
    return row


def unload() -> None:
    _LOADED.clear()
    gc.collect()
    torch.cuda.empty_cache()


def _load(request: Request, room: int = 1) -> tuple[list[Workload], list[str]]:
    """With no fp32 copy to come, there is `room` for three times the weights."""
    if request not in _LOADED:
        if _LOADED:
            unload()
        free = math.inf if request.tiny else torch.cuda.mem_get_info()[0]
        with _within_memory():
            built = build(request, room * free)
            _LOADED[request] = usual_workloads(built, request), built.notes
    return _LOADED[request]


@contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise MachineError(
            "the GPU's memory ran out: lower --layers, --batch or --tokens"
        ) from None
