"""A layer's call whose M is new, as it is on every step of serving.

Checking and planning it takes three times as long as PyTorch's whole call. But a call that differs
from a checked one only in M, within one range, needs no checks and gets the same choice. So its
program is that one's, resized.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from harness.gpu.cublaslt import Call as CublasCall
from harness.gpu.device import Device
from harness.gpu.program import launcher
from harness.kernels.repacking import repacked_inputs
from harness.ops.arrays.call import Call
from harness.ops.arrays.library import Library
from harness.ops.custom.resize import CustomResizer
from harness.ops.launcher_entry import Entry, Launches, Output, entry_for
from harness.ops.operation import Operation, Prepared, remember
from harness.ops.request import Options
from harness.ops.select.choice import choose
from harness.ops.select.layers import for_layer
from harness.ops.select.tuned import is_tuned_alike_in_range, tuned_for
from harness.ops.vendor.offers import offers
from harness.ops.vendor.resize import CublasResizer
from harness.spec import A, B, C, D, Problem
from harness.spec.matrix import BASE_ALIGNMENT
from harness.spec.operands import BY_ROW
from harness.spec.ranges import top_of_range

Resizer = Callable[[int], Launches | None]


def resizer_for(problem: Problem, backend: str, device: Device) -> Resizer | None:
    """What it returns for an M in the problem's range is exactly what planning would."""
    if not is_tuned_alike_in_range(problem):
        return None
    choice = choose(problem, device.spec, backend, tuned_for(problem, device.spec), for_layer)
    if choice.backend == "cublas":
        call = offers(problem, device, algorithm=choice.algorithm)[0].run
        return CublasResizer(call, choice.algorithm) if isinstance(call, CublasCall) else None
    if choice.config is None or repacked_inputs(problem):  # a copy's grid follows M
        return None
    return CustomResizer(problem, choice.config, device)


class _Checked:
    """A call that stands for its whole range of M."""

    def __init__(self, prepared: Prepared, library: Library, device: Device) -> None:
        self._request, self._library, self._device = prepared.request, library, device
        self._fixed_extents = [extent for extent in prepared.extents if extent[0] not in BY_ROW]
        operands = prepared.request.problem.operands.items()
        self._row_bytes = [(int(o), x.cols * x.dtype.size) for o, x in operands if o in BY_ROW]

    @cached_property
    def _resize(self) -> Resizer | None:
        """Not until a second M comes: in training, none ever does."""
        return resizer_for(self._request.problem, self._request.backend, self._device)

    def entry(self, x: Any, m: int) -> Entry | None:
        if not (launches := self._resize and self._resize(m)):
            return None
        extents = [(operand, 0, m * row) for operand, row in self._row_bytes]
        output = Output((*x.shape[:-1], self._request.problem.n), self._request.out_dtype)
        return entry_for(launches, [*extents, *self._fixed_extents], output, self._library, x)


class LayerOperation(Operation):
    """Its arrays are `(x, weight, out, None, bias)`, and perhaps more."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._checked: dict[object, _Checked] = {}

    def forget(self) -> None:
        super().forget()
        self._checked.clear()

    def _check_and_run(self, arrays: tuple[Any, ...], options: Options, stream: Any) -> Any:
        key = stream is None and self._checked and launcher().key_of(arrays, options)
        if key and (found := _range_of(arrays, options)):
            kind, m = found
            if (checked := self._checked.get(kind)) and (entry := checked.entry(arrays[A], m)):
                remember(self._for_launcher, key, entry)
                if (out := launcher().recall(self._for_launcher, arrays, options)) is not None:
                    return out
        return super()._check_and_run(arrays, options, stream)

    def _tell_launcher(self, prepared: Prepared, call: Call, options: Options) -> bool:
        was_told = super()._tell_launcher(prepared, call, options)
        found = was_told and _range_of(call.arrays, options)
        if found and found[0] not in self._checked:
            remember(self._checked, found[0], _Checked(prepared, call.library, call.device))
        return was_told


def _range_of(arrays: Any, options: Options) -> tuple[object, int] | None:
    """Of plain tensors: all that tells the call from others but M's place in its range, and M."""
    x = arrays[A]
    if arrays[D] is not None or x.ndim < 2 or not x.is_contiguous() or not (k := x.shape[-1]):
        return None
    if (m := x.numel() // k) < 2:  # a single row gets a pitch of its own
        return None
    weights, by_row = [arrays[B], None, None], []
    for operand in range(C, len(arrays)):
        if (array := arrays[operand]) is None or operand not in BY_ROW:
            weights.append(array)
            continue
        if not array.is_contiguous() or array.shape[:-1] != x.shape[:-1]:
            return None
        weights.append(None)
        by_row.append((operand, *_but_for_rows(array)))
    of_weights = launcher().key_of(tuple(weights), options)
    return of_weights and ((of_weights, top_of_range(m), _but_for_rows(x), *by_row), m)


def _but_for_rows(x: Any) -> tuple[object, ...]:
    return x.shape[-1], x.dtype, x.get_device(), x.data_ptr() % BASE_ALIGNMENT
