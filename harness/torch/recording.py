"""Writes down the GEMMs that a model runs, as `tune` and `bench` read them."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from harness.ops.matmul import parse
from harness.ops.request import Options
from harness.storage.files import set_aside, write_atomically
from harness.storage.shapes import ShapeList, shapes_csv
from harness.storage.shapes.shape_list import Call, Tally
from harness.torch import tf32
from harness.torch.eager import DTYPES, StandIn, aten_gemm
from harness.torch.layers import every_layer_accelerated
from harness.torch.ops import LINEAR, MATMUL
from harness.torch.problems import problem_of
from harness.torch.twins.block_scaled import FP8, QUANTIZE
from harness.torch.twins.grouped import GROUPED
from harness.torch.twins.twin import TWINS

_ATEN = torch.ops.aten
_NOT_HANDLED = {
    getattr(_ATEN, name): kind
    for kind, names in {
        "summed over a batch": ("addbmm",),
        "fp8": ("_scaled_mm", "_scaled_mm_v2", "_scaled_grouped_mm", "_scaled_grouped_mm_v2"),
        "integer": ("_int_mm", "_weight_int4pack_mm", "_weight_int8pack_mm"),
        "addmm with an activation": ("_addmm_activation",),
    }.items()
    for name in names
}
_COMPOSITES = (_ATEN.linear.default, _ATEN.matmul.default, _ATEN.einsum.default)


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Writes the block's GEMMs to `path` as CSV, and warns of those that we do not handle.

    PyTorch computes them, so it needs no Hopper GPU and compiles nothing. An earlier file
    with other contents is renamed, not replaced. If the block raises, what it ran is written.
    """
    recorder = _Recorder()
    # PyTorch's own linear layer can choose other layouts, or leave its bias unfused. Going through
    # our layers gives the very problems that `accelerate` will.
    try:
        with every_layer_accelerated(), recorder:
            yield
    finally:
        _write(recorder.tally.shape_list(), path)


def _write(shape_list: ShapeList, path: str | os.PathLike[str]) -> None:
    target, contents = Path(path), shapes_csv(shape_list).encode()
    kept = set_aside(target) if target.is_file() and target.read_bytes() != contents else None
    write_atomically(target, contents)
    if kept:
        warnings.warn(f"the earlier {path} is now {kept}", stacklevel=4)
    if shape_list.skipped:
        counts = ", ".join(f"{calls} {why}" for why, calls in shape_list.skipped.items())
        warnings.warn(f"{path} leaves out calls that cannot be tuned: {counts}", stacklevel=4)


class _Recorder(StandIn):
    def __init__(self) -> None:
        super().__init__()
        self.tally = Tally()
        self._lock = threading.Lock()  # autograd has a thread for each GPU

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op in (MATMUL, LINEAR):
            with self:
                return aten_gemm(op is LINEAR, *args, **kwargs)
        if op in _COMPOSITES:  # which arrive whole under `inference_mode`
            with self:
                return op.decompose(*args, **kwargs)
        if twin := TWINS.get(op):
            result = twin.reference(*args)
            if twin is not QUANTIZE:
                self._note(_why_left_out(args[0], args[1], FP8) or twin.listed(*args))
            return result
        result = op(*args, **kwargs)
        if call := _call(getattr(op, "overloadpacket", None), args, kwargs, result):
            self._note(call)
        return result

    def _note(self, call: Call) -> None:
        with self._lock:
            self.tally.add(call)


def _call(family: Any, args: Any, kwargs: Any, result: Any) -> Call | None:
    """None for an op that is no GEMM."""
    if family in (_ATEN.mm, _ATEN.bmm):
        return _product(args[0], args[1], result)
    if family in (_ATEN.addmm, _ATEN.baddbmm):
        addend, a, b = args[:3]
        factors = {name: kwargs[name] for name in ("alpha", "beta") if name in kwargs}
        is_a_row = family is _ATEN.baddbmm and addend.shape[-2:] == (1, b.shape[-1])
        if not factors and (is_a_row or addend.shape == b.shape[-1:]):
            return _product(a, b, result, bias=addend)
        if family is _ATEN.addmm:
            return "addmm with C or a factor"
        return _product(a, b, result, c=addend.expand_as(result), **{"beta": 1} | factors)
    if family is _ATEN._grouped_mm:
        a, b, offsets = args[0], args[1], args[2] if args[2:] else None
        if offsets is None:
            return _product(a, b, result)
        if a.ndim == 3:
            return "grouped along N"
        return _why_left_out(a, b) or GROUPED.listed(a, b, offsets, None, None, result.dtype)
    return _NOT_HANDLED.get(family)


def _product(
    a: Tensor, b: Tensor, result: Tensor, c: Tensor | None = None, bias: Tensor | None = None,
    **factors: Any,
) -> Call:  # fmt: skip
    is_tf32 = a.layout == b.layout == torch.strided and tf32.suits(False, a, b)
    options = Options(out_dtype=result.dtype, precision="tf32" if is_tf32 else None, **factors)
    if options.alpha == 0:
        return "empty"
    why = _why_left_out(a, b, (a.dtype,) if is_tf32 else ())
    return why or problem_of(parse, (a, b, None, c, bias), options)


def _why_left_out(a: Tensor, b: Tensor, other_dtypes: tuple[torch.dtype, ...] = ()) -> str | None:
    if a.dtype not in (*DTYPES, *other_dtypes):
        return str(a.dtype).removeprefix("torch.")
    if a.layout != torch.strided or b.layout != torch.strided:
        return "sparse"
    return None if a.numel() and b.numel() else "empty"
