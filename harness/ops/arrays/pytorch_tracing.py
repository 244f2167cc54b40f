"""The public functions as one op in a graph of `torch.compile`, which must not trace our Python."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, Protocol

import torch
from torch import Tensor

from harness.ops.arrays.pytorch import TORCH_DTYPES
from harness.ops.request import Options
from harness.spec.operands import D

_OUT = int(D)
_DTYPES: dict[object, Any] = {
    name: torch_dtype
    for dtype, torch_dtype in TORCH_DTYPES.items()
    for name in (dtype.name, dtype.numpy_name, torch_dtype)
}


class _Operation(Protocol):
    function: str
    result_of: Callable[[Sequence[Any], Options], tuple[Sequence[int], Any]]

    def run(self, arrays: tuple[Any, ...], options: Options, stream: Any = None) -> Any: ...


def traced(operation: _Operation, arrays: tuple[Any, ...], options: Options, stream: Any) -> Any:
    if stream is not None or not all(x is None or isinstance(x, Tensor) for x in arrays):
        return _outside_the_graph(operation, arrays, options, stream)
    shape, asked = operation.result_of(arrays, options)
    out, inputs = arrays[_OUT], [x if x is None else x.detach() for x in arrays]
    dtype = arrays[0].dtype if asked is None else _DTYPES.get(asked)
    if dtype is None or (out is not None and tuple(out.shape) != tuple(shape)):
        return _outside_the_graph(operation, arrays, options, stream)  # which says what is wrong
    if out is not None and options.out_dtype is None:
        dtype = out.dtype
    inputs[_OUT] = None
    result = _call(operation.function, inputs, list(shape), dtype, *options[:3], *options[4:])
    if out is None:
        return result
    out.detach().copy_(result)
    return out


@torch.compiler.disable
def _outside_the_graph(
    operation: _Operation, arrays: tuple[Any, ...], options: Options, stream: Any
) -> Any:
    return operation.run(arrays, options, stream)


@torch.library.custom_op("gemm_staircase_arrays::call", mutates_args=())
def _call(
    function: str,
    arrays: list[Tensor | None],
    shape: list[int],
    dtype: torch.dtype,
    activation: str | None,
    backend: str,
    fast_accum: bool,
    alpha: float,
    beta: float,
    interleaved: bool,
    limit: float | None,
    precision: str | None,
    batch_invariant: bool | None,
    packing: str | None,
    down_packing: str | None,
) -> Tensor:
    first: Any = arrays[0]
    with_out = (*arrays[:_OUT], first.new_empty(shape, dtype=dtype), *arrays[_OUT + 1 :])
    of_the_rest = interleaved, limit, precision, batch_invariant, packing, down_packing
    options = Options(activation, backend, fast_accum, None, alpha, beta, *of_the_rest)
    return import_module(f"harness.ops.{function}").OPERATION.run(with_out, options)


@_call.register_fake
def _(function: str, arrays: list[Any], shape: list[int], dtype: torch.dtype, *_: Any) -> Tensor:
    return arrays[0].new_empty(shape, dtype=dtype)


def traced_quantize(
    run: Callable[..., Any], x: Any, block: Any, scales_shape: Sequence[int], stream: Any
) -> Any:
    if stream is not None or not isinstance(x, Tensor):
        return torch.compiler.disable(run)(x, block, stream)
    return _quantize(x.detach(), list(scales_shape))


@torch.library.custom_op("gemm_staircase_arrays::quantize", mutates_args=())
def _quantize(x: Tensor, scales_shape: list[int]) -> tuple[Tensor, Tensor]:
    scales = x.new_empty(scales_shape, dtype=torch.float32)
    return import_module("harness.ops.quantize").into(x, scales), scales


@_quantize.register_fake
def _(x: Tensor, scales_shape: list[int]) -> tuple[Tensor, Tensor]:
    values = x.new_empty(x.shape, dtype=torch.float8_e4m3fn)
    return values, x.new_empty(scales_shape, dtype=torch.float32)
