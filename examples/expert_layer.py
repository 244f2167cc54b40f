"""A mixture's expert layer, forward and backward: `harness.torch.moe` beside PyTorch's own ops."""

import argparse
import math
import sys
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from multiprocessing.pool import ThreadPool
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grouped_mm, silu

from harness.comparison.conditions import conditions
from harness.spec.aspects.routing import routed
from harness.spec.errors import HarnessError, MachineError
from harness.storage.files import set_aside
from harness.storage.results import OK, WRONG
from harness.storage.stored import StoredFormat
from harness.torch import moe

Row = dict[str, Any]


class Shape(NamedTuple):
    tokens: int
    hidden: int
    intermediate: int
    experts: int
    top_k: int

    @property
    def flops(self) -> dict[str, int]:
        forward = 6 * self.tokens * self.top_k * self.hidden * self.intermediate
        return {"forward": forward, "backward": 2 * forward}


# Those for which SonicMoE publishes its speed on an H100.
SHAPES = [Shape(32768, 4096, *x) for x in ((256, 256, 16), (1024, 128, 8), (2048, 64, 4))]
TINY = [Shape(40, 32, 16, 4, 2)]
FILE = StoredFormat("timing of expert layers", "measure again", kind="expert_layer")

_ROUNDS = 12
_TOLERANCE = 0.1  # bf16's roundings add up to about 0.02 in the worst row; a wrong row differs by 1
_RESULTS = ("output", "x", "gate_up", "down", "weights")


def pytorchs(x: Tensor, gate_up: Tensor, down: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """The steps that transformers takes with `grouped_mm`, less its masks for skipped slots."""
    sorted_ids, order = ids.flatten().sort()
    experts = torch.arange(len(down), device=x.device)
    offsets = torch.searchsorted(sorted_ids, experts, right=True, out_int32=True)
    gate, up = grouped_mm(x[order // ids.shape[1]], gate_up.mT, offs=offsets).chunk(2, 1)
    outputs = grouped_mm(silu(gate) * up, down.mT, offs=offsets) * weights.flatten()[order, None]
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return outputs[places].unflatten(0, ids.shape).sum(1)


SIDES: dict[str, Callable[..., Tensor]] = {"pytorch": pytorchs, "ours": moe}


class Layer:
    def __init__(self, shape: Shape, device: str) -> None:
        tokens, hidden, inner, experts, top_k = self.shape = shape

        def normal(*size: int) -> Tensor:
            return torch.randn(size, dtype=torch.bfloat16, device=device)

        ids = routed(tokens, experts, top_k, np.random.default_rng(0))
        x, weights = normal(tokens, hidden), normal(tokens, top_k).softmax(1)
        gate_up = normal(experts, 2 * inner, hidden).mul_(hidden**-0.5)
        down = normal(experts, hidden, inner).mul_(inner**-0.5)
        self.inputs = x, gate_up, down, torch.tensor(ids, device=device), weights
        self.trained = [own.requires_grad_() for own in (x, gate_up, down, weights)]
        self.grad = normal(tokens, hidden)

    def step(self, side: str, mark: Callable[[], object] = lambda: None) -> list[Tensor]:
        """`mark` is called before, between and after the two passes."""
        mark()
        out = SIDES[side](*self.inputs)
        mark()
        gradients = torch.autograd.grad(out, self.trained, self.grad)
        mark()
        return [out.detach(), *gradients]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder for expert_layer.json")
    parser.add_argument("--tiny", action="store_true", help="a toy size on the CPU")
    arguments = parser.parse_args()
    try:
        machine = _machine(arguments.tiny)
        rows = _measure(TINY, "cpu") if arguments.tiny else _measure(SHAPES, "cuda")
    except HarnessError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    if (path := arguments.out / "expert_layer.json").exists():
        print(f"the earlier {path} is now {set_aside(path)}", file=sys.stderr)
    FILE.save(path, {"machine": machine, "dtype": "bf16", "rows": rows})
    print(f"{machine['gpu']}: TFLOP/s, forward / backward", *map(_line, rows), sep="\n")
    return int(any(row["status"] != OK for row in rows))


def _machine(tiny: bool) -> Row:
    if (machine := conditions(tiny)) is None:
        raise MachineError("PyTorch sees no GPU: try --tiny")
    return machine


def _measure(shapes: Sequence[Shape], device: str) -> list[Row]:
    def compile_kernels(layer: Layer) -> None:
        with torch.autograd.set_multithreading_enabled(False):  # or one thread runs every backward
            layer.step("ours")

    torch.manual_seed(0)
    layers = [Layer(shape, device) for shape in shapes]
    with ThreadPool(len(layers)) as threads:
        threads.map(compile_kernels, layers)
    return [_row(layer) for layer in layers]


def _row(layer: Layer) -> Row:
    torch.cuda.empty_cache()  # the blocks of the shape before would only fragment the memory
    differences = map(_difference, *map(layer.step, SIDES))
    difference = dict(zip(_RESULTS, differences, strict=True))
    row = layer.shape._asdict() | {"difference": difference}
    if any(share is None or share > _TOLERANCE for share in difference.values()):
        return row | {"status": WRONG}
    microseconds, flops = _race(layer), layer.shape.flops
    tflops = {
        side: {name: round(flops[name] / own[name] / 1e6, 1) for name in flops}
        for side, own in microseconds.items()
    }
    return row | {"status": OK, "microseconds": microseconds, "tflops": tflops}


def _difference(theirs: Tensor, ours: Tensor) -> float | None:
    """Of the token or expert that differs most, as a share of a usual one. None if not finite."""
    change, size = (
        torch.linalg.vector_norm(x, dim=tuple(range(1, x.ndim)), dtype=torch.float32)
        for x in (ours - theirs, theirs)
    )
    share = (change.max() / size.square().mean().sqrt()).item()
    return round(share, 5) if math.isfinite(share) else None


def _race(layer: Layer) -> dict[str, dict[str, float]]:
    """The sides take turns to go first. Nothing waits for the GPU, so it is never left idle."""
    marks: dict[str, list[Any]] = {side: [] for side in SIDES}
    is_on_gpu = layer.grad.is_cuda

    def now() -> Any:
        if not is_on_gpu:
            return time.perf_counter()
        return torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))

    def between(start: Any, end: Any) -> float:
        return 1e3 * start.elapsed_time(end) if is_on_gpu else 1e6 * (end - start)

    for index in range(_ROUNDS):
        for side in list(SIDES)[:: -1 if index % 2 else 1]:
            layer.step(side, lambda own=marks[side]: own.append(now()))  # type: ignore[misc]
    getattr(torch, layer.grad.device.type).synchronize()
    spans = {side: [between(*pair) for pair in pairwise(own)] for side, own in marks.items()}
    return {
        side: {name: round(median(own[i::3]), 1) for i, name in enumerate(layer.shape.flops)}
        for side, own in spans.items()
    }


def _line(row: Row) -> str:
    title = "T {tokens}, H {hidden}, I {intermediate}, {top_k} of {experts} experts".format(**row)
    if row["status"] != OK:
        return f"{title}: the results differ by more than rounding: {row['difference']}"
    speeds = (f"{side} {x['forward']} / {x['backward']}" for side, x in row["tflops"].items())
    return f"{title}: {'; '.join(speeds)}"


if __name__ == "__main__":
    sys.exit(main())
