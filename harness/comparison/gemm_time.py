"""How much of a workload's GEMM time is in layers that we reach, and which layers hold the rest."""

import re
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from harness.comparison.workload import Workload
from harness.torch import coverage
from harness.torch.listeners import LISTENERS, REACHED

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "mv", "_grouped_mm", "grouped_mm_fallback")
_HEAD_START = 400_000  # GPU cycles, in which the CPU queues a product and both its events
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


def reach(workload: Workload) -> dict[str, Any] | None:
    """As `storage.models.Reach`. None if the model has no product with a weight."""
    seconds = _seconds_by_module(workload)
    calls: dict[nn.Module, list[tuple[bool, bool]]] = defaultdict(list)

    def note(module: nn.Module, verdict: str, is_fused: bool) -> None:
        calls[module].append((verdict == REACHED, verdict == REACHED and is_fused))

    workload.switch("after")
    LISTENERS.append(note)
    try:
        verdicts = coverage(workload.model, workload.step)
    finally:
        LISTENERS.remove(note)
    modules = dict(workload.model.named_modules())
    total = sum(seconds[modules[name]] for name in verdicts)
    if not total:
        return None
    found: dict[str, Any] = {"reached": 0.0, "fused": 0.0}
    missed: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name, verdict in verdicts.items():
        share = seconds[modules[name]] / total
        heard = calls[modules[name]] or [(verdict == REACHED, False)]
        reached, fused = (sum(column) / len(heard) for column in zip(*heard, strict=True))
        found["reached"] += share * reached
        found["fused"] += share * fused
        if share and reached < 1:
            missed[_INDEX.sub("*", name), verdict].append(share * (1 - reached))
    found["missed"] = [
        {"layers": layers, "count": len(shares), "share": sum(shares), "reason": reason}
        for (layers, reason), shares in sorted(missed.items(), key=lambda item: -sum(item[1]))
    ]
    return found


def _seconds_by_module(workload: Workload) -> dict[nn.Module, float]:
    """Of the plain model's forward products, each under the innermost module that was running."""
    workload.switch("before")
    timer = _Timer(_on_gpu if workload.device == "cuda" else _on_cpu)
    with ExitStack() as hooks:
        for module in workload.model.modules():
            hooks.enter_context(module.register_forward_pre_hook(timer.enter))
            hooks.enter_context(module.register_forward_hook(timer.leave, always_call=True))
        with timer:
            workload.step()
    getattr(torch, workload.device).synchronize()
    seconds: dict[nn.Module, float] = defaultdict(float)
    for module, reading in timer.readings:
        seconds[module] += reading()
    return seconds


_Timed = tuple[Any, Callable[[], float]]  # a call's result, and its seconds once it has finished


def _on_gpu(call: Callable[[], Any]) -> _Timed:
    """Events need no profiler, which many clusters forbid."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(_HEAD_START)  # or an idle GPU would count its wait for the launch
    start.record()
    result = call()
    end.record()
    return result, lambda: start.elapsed_time(end) / 1000


def _on_cpu(call: Callable[[], Any]) -> _Timed:
    start, result, end = time.perf_counter(), call(), time.perf_counter()
    return result, lambda: end - start


class _Timer(TorchDispatchMode):
    def __init__(self, timed: Callable[[Callable[[], Any]], _Timed]) -> None:
        super().__init__()
        self.readings: list[tuple[nn.Module, Callable[[], float]]] = []
        self._timed = timed
        self._running: list[nn.Module] = []

    def enter(self, module: nn.Module, arguments: Any) -> None:
        self._running.append(module)

    def leave(self, module: nn.Module, arguments: Any, output: Any) -> None:
        self._running.pop()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self._running or op.__name__.partition(".")[0] not in _PRODUCTS:
            return op(*args, **kwargs or {})
        result, reading = self._timed(lambda: op(*args, **kwargs or {}))
        self.readings.append((self._running[-1], reading))
        return result
