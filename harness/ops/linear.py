"""A layer's product, on an input with any leading dimensions. It is `harness.torch`'s way in.

Taking the arrays as a layer has them spares it a view of each, which costs as much as a launch.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from harness.gpu.device import device_at
from harness.kernels.repacking import after_repacking
from harness.ops.any_rows import LayerOperation
from harness.ops.arrays.argument import Argument
from harness.ops.arrays.dlpack import dense_strides
from harness.ops.custom.ahead import ahead
from harness.ops.custom.steps import custom_steps, why_not_custom
from harness.ops.matmul import parse_one
from harness.ops.request import Options, Request
from harness.ops.select.choice import prepare
from harness.ops.select.layers import builds_for, for_layer
from harness.spec import BIAS, A, B, D
from harness.spec.dtypes import BF16, FP16
from harness.spec.matrix import BASE_ALIGNMENT
from harness.spec.operands import Operand
from harness.spec.ranges import TOPS

PLAIN, INVARIANT = Options(), Options(batch_invariant=True)


def parse(transposed: bool, arguments: Mapping[Operand, Argument], options: Options) -> Request:
    x, weight = arguments[A], arguments[B]
    rows = x.rows(x.dtype(FP16, BF16))
    shape = (math.prod(x.shape[:-1]), *x.shape[-1:])
    flat = {A: replace(x, shape=shape, strides=(rows.row_stride, rows.col_stride))}
    if transposed:
        flat[B] = replace(weight, shape=weight.shape[::-1], strides=weight.strides[::-1])
    if out := arguments.get(D):
        flat[D] = replace(out, shape=(shape[0], out.shape[-1]), strides=(out.shape[-1], 1))
    request = parse_one({**arguments, **flat}, options)
    return replace(request, out_shape=(*x.shape[:-1], request.problem.n))


def _operation(transposed: bool) -> LayerOperation:
    return LayerOperation(
        "linear",
        {A: "input", B: "weight", D: "out", BIAS: "bias"},
        partial(parse, transposed),
        lambda request, device: prepare(request.problem, request.backend, device, for_layer),
    )


# `LINEAR.run((x, weight, None, None, bias), PLAIN)`, for an `x` whose leading dimensions merge.
LINEAR, MATMUL = _operation(transposed=True), _operation(transposed=False)  # [N,K] and [K,N]


def prebuild(
    weight: Any, bias_dtype: Any, transposed: bool, dtype: Any, batch_invariant: bool = False
) -> None:
    """Starts the builds that serve a PyTorch weight at every M, and returns at once."""
    start = weight.storage_offset() * weight.element_size() if weight.dtype == dtype else 0
    layout = (tuple(weight.shape), weight.stride(), dtype, weight.get_device())
    described = Argument.of("weight", layout, start & -start & BASE_ALIGNMENT - 1)
    _prebuild(described, bias_dtype, transposed, INVARIANT if batch_invariant else PLAIN)


@lru_cache(1024)  # a model's layers share a few shapes
def _prebuild(weight: Argument, bias_dtype: Any, transposed: bool, options: Options) -> None:
    def dense(name: str, shape: tuple[int, ...], dtype: Any) -> Argument:
        return Argument.of(name, (shape, dense_strides(shape), dtype, weight.gpu), 0)

    def start_each() -> None:
        n, k = weight.shape if transposed else weight.shape[::-1]
        arguments = {A: dense("input", (TOPS[-1], k), weight.dtype_name), B: weight}
        arguments |= {BIAS: dense("bias", (n,), bias_dtype)} if bias_dtype else {}
        problem, device = parse(transposed, arguments, options).problem, device_at(weight.gpu).spec
        if n and k and not why_not_custom(problem, device):
            for config in builds_for(after_repacking(problem), device).configs:
                ahead(partial(custom_steps, problem, config, device))

    ahead(start_each)
