"""Each side's error against an fp32 run of the same weights and inputs."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from harness.comparison.workload import SIDES, Result, Step, Workload
from harness.storage.models import FAILED
from harness.storage.results import OK, WRONG

_PARTS = ("outputs", "gradients")
_FACTOR = 2  # two orders of rounding give errors of one size, and a wrong GEMM gives about 1
_ONE_ROUNDING = 2**-8  # of bf16. PyTorch's error in a loss may be near 0 by luck.
# Beyond this a tensor is only rounding, like the gradient of the keys' bias: softmax cancels it.
_MEANINGLESS = 0.5


def accuracy(workload: Workload, steps: Mapping[str, Step]) -> dict[str, Any]:
    """A row's `error` and `status`, and its `detail` if that is not ok."""
    choices: list[Tensor] = []
    workload.switch("before")
    with _in_fp32(workload), _choosing(_noted(choices)):
        exact = (workload.exact or workload.checked or workload.step)()
    errors = []
    for side in SIDES:
        workload.switch(side)
        with _choosing(_repeated(choices)) if choices else nullcontext():
            errors.append(_errors((workload.checked or steps[side])(), exact))
    return _judged(*errors)


def _errors(result: Result, exact: Result) -> list[list[float]]:
    """For each tensor, the norm of its error as a share of its own."""
    return [
        [((x - y).norm() / y.norm()).item() for x, y in zip(got, wanted, strict=True)]
        for got, wanted in zip(result, exact, strict=True)
    ]


def _judged(before: Sequence[list[float]], after: Sequence[list[float]]) -> dict[str, Any]:
    row: dict[str, Any] = {"status": OK, "error": {}}
    for part, *sides in zip(_PARTS, before, after, strict=True):
        pairs = [
            (theirs, math.inf if math.isnan(ours) else ours)
            for theirs, ours in zip(*sides, strict=True)
            if theirs < _MEANINGLESS
        ]
        if not pairs:
            if sides[0] and row["status"] == OK:
                detail = f"PyTorch's own {part} are far from fp32's, so ours cannot be checked"
                row |= {"status": FAILED, "detail": detail}
            continue
        worst = zip(SIDES, map(max, zip(*pairs, strict=True)), strict=True)
        row["error"][part] = {side: x if math.isfinite(x) else None for side, x in worst}
        theirs, ours = max(pairs, key=lambda pair: pair[1] - _FACTOR * pair[0])
        if ours > _FACTOR * theirs + _ONE_ROUNDING:
            detail = f"one of its {part} is {ours:.1e} from fp32's, and PyTorch's is {theirs:.1e}"
            row |= {"status": WRONG, "detail": detail}
    return row


@contextmanager
def _in_fp32(workload: Workload) -> Iterator[None]:
    """Each tensor gets its own memory back, because a captured graph holds its address."""
    model = workload.model
    tensors = (*model.parameters(), *model.buffers(), *workload.inputs)
    narrow = [(t, t.data) for t in tensors if t.is_floating_point() and t.element_size() < 4]
    settings = torch.backends.cuda.matmul, torch.backends.cudnn
    allowed = [setting.allow_tf32 for setting in settings]
    model.zero_grad()
    try:
        for setting in settings:
            setting.allow_tf32 = False
        for tensor, data in narrow:
            tensor.data = data.float()
        with torch.compiler.set_stance("force_eager"):
            yield
    finally:
        model.zero_grad()
        for tensor, data in narrow:
            tensor.data = data
        for setting, was_allowed in zip(settings, allowed, strict=True):
            setting.allow_tf32 = was_allowed


# Rounding can send a token to another expert, which changes its result by more than a subtle fault
# would. So both sides take the experts that the fp32 run chose, with their own scores for them.
_Chooser = Callable[[Tensor], Tensor]


def _noted(choices: list[Tensor]) -> _Chooser:
    def choose(indices: Tensor) -> Tensor:
        choices.append(indices.clone())
        return indices

    return choose


def _repeated(choices: Sequence[Tensor]) -> _Chooser:
    remaining = deque(choices)

    def choose(indices: Tensor) -> Tensor:
        is_the_same_call = remaining and remaining[0].shape == indices.shape
        return remaining.popleft().clone() if is_the_same_call else indices

    return choose


@contextmanager
def _choosing(choose: _Chooser) -> Iterator[None]:
    """Replaces `topk` itself: a mode or a hook would keep the model off our kernels."""
    original = torch.topk

    def topk(input: Tensor, k: int, dim: int = -1, *more: Any, **options: Any) -> Any:
        indices = choose(original(input, k, dim, *more, **options).indices)
        return torch.return_types.topk((input.gather(dim, indices), indices))

    with patch.object(torch, "topk", topk), patch.object(Tensor, "topk", topk):
        yield
