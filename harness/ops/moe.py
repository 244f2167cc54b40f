"""`harness.moe`."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from harness.ops.arrays.argument import Argument
from harness.ops.expert_weights import layer_weights
from harness.ops.matmul import require_backend
from harness.ops.operation import Operation
from harness.ops.packed_weight import PackedWeight
from harness.ops.request import Options, Request
from harness.spec import BIAS, SCALE_B, A, B, D, Problem
from harness.spec.aspects.experts import Experts
from harness.spec.dtypes import BF16, FP16, FP32, INT32, INT64
from harness.spec.epilogue.activate import ACTIVATIONS
from harness.spec.errors import InputError
from harness.spec.formats import Numerics
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand
from harness.spec.route import Route

GPT_OSS, GPT_OSS_LIMIT = "gpt_oss", 7.0
NAMES = {
    A: "x",
    B: "gate_up",
    D: "out",
    BIAS: "gate_up_bias",
    Operand.PREACTIVATION: "preactivation",
    SCALE_B: "gate_up_scale",
    Operand.DOWN: "down",
    Operand.SCALE_DOWN: "down_scale",
    Operand.DOWN_BIAS: "down_bias",
    Operand.EXPERT_IDS: "expert_ids",
    Operand.EXPERT_WEIGHTS: "weights",
}
REQUIRED = (B, Operand.DOWN, Operand.EXPERT_IDS, Operand.EXPERT_WEIGHTS)
_UNUSED = (None,) * (Operand.PREACTIVATION - BIAS - 1)
# Dynamo cannot index by an `Operand`.
_B, _DOWN, _SCALE_B, _SCALE_DOWN = map(int, (B, Operand.DOWN, SCALE_B, Operand.SCALE_DOWN))


def moe(
    x: Any,
    gate_up: Any,
    down: Any,
    expert_ids: Any,
    weights: Any,
    *,
    activation: str | None = "silu",
    gate_up_bias: Any = None,
    down_bias: Any = None,
    gate_up_scale: Any = None,
    down_scale: Any = None,
    interleaved: bool = False,
    limit: float | None = None,
    out: Any = None,
    batch_invariant: bool | None = None,
    backend: str = "auto",
    stream: Any = None,
) -> Any:
    """A whole expert layer: each token through its experts' gated MLPs, weighted and summed.

    `x` is `[T,H]`, `gate_up` `[E,2I,H]`, `down` `[E,H,I]`, and `expert_ids` and `weights` `[T,k]`.
    An id that names no expert is skipped. docs/experts.md has the rules, and gpt-oss's variant.
    """
    arrays = arrays_of(x, gate_up, down, expert_ids, weights, gate_up_bias, down_bias, out)
    options = Options(
        activation, backend, interleaved=interleaved, limit=limit, batch_invariant=batch_invariant
    )
    return OPERATION(*with_formats(arrays, options, gate_up_scale, down_scale), stream)


def route(
    x: Any,
    gate_up: Any,
    down: Any,
    expert_ids: Any,
    weights: Any,
    *,
    activation: str | None = "silu",
    gate_up_bias: Any = None,
    down_bias: Any = None,
    gate_up_scale: Any = None,
    down_scale: Any = None,
    interleaved: bool = False,
    limit: float | None = None,
    out: Any = None,
    batch_invariant: bool | None = None,
    backend: str = "auto",
    stream: Any = None,
) -> Route:
    arrays = arrays_of(x, gate_up, down, expert_ids, weights, gate_up_bias, down_bias, out)
    options = Options(
        activation, backend, interleaved=interleaved, limit=limit, batch_invariant=batch_invariant
    )
    return OPERATION.route(*with_formats(arrays, options, gate_up_scale, down_scale), stream)


def arrays_of(
    x: Any, gate_up: Any, down: Any, expert_ids: Any, weights: Any, gate_up_bias: Any = None,
    down_bias: Any = None, out: Any = None, preactivation: Any = None,
) -> tuple[Any, ...]:  # fmt: skip
    """In the order of `Operand`. `preactivation` is a new `[T*k,2I]`, for the backward pass."""
    of_the_layer = preactivation, down, down_bias, expert_ids, weights
    return x, gate_up, out, None, gate_up_bias, *_UNUSED, *of_the_layer


def with_formats(
    arrays: tuple[Any, ...], options: Options, gate_up_scale: Any = None, down_scale: Any = None
) -> tuple[tuple[Any, ...], Options]:
    """Adds block scales, and turns each `PackedWeight` into its bytes and its description."""
    gate_up, down = arrays[_B], arrays[_DOWN]
    is_packed = type(gate_up) is PackedWeight, type(down) is PackedWeight
    if gate_up_scale is None and down_scale is None and not any(is_packed):
        return arrays, options
    placed = [*arrays, *[None] * (_SCALE_DOWN + 1 - len(arrays))]
    placed[_SCALE_B], placed[_SCALE_DOWN] = gate_up_scale, down_scale
    if any(is_packed):
        if not all(is_packed) or gate_up.order is not None or down.order is not None:
            raise InputError("pack both of the layer's weights or neither, and with no `g_idx`")
        placed[_B], placed[_DOWN] = gate_up.data, down.data
        options = options.packed(gate_up.description, down.description)
    return tuple(placed), options


def parse(arguments: Mapping[Operand, Argument], options: Options) -> Request:
    require_backend(options.backend)
    dtype = arguments[A].dtype(FP16, BF16, FP32)
    x = arguments[A].matrix(dtype)
    (count, n, k), gate_up, down, quantisation = layer_weights(arguments, options, x)
    why = f"since `gate_up` has shape {(count, 2 * n, k)}"

    def bias(operand: Operand, length: int) -> Matrix | None:
        given = arguments.get(operand)
        return given.lines((count, length), given.dtype(dtype, FP32), why) if given else None

    ids, weights = arguments[Operand.EXPERT_IDS], arguments[Operand.EXPERT_WEIGHTS]
    chosen = ids.matrix(ids.dtype(INT32, INT64))
    ids.require_shape((x.rows, chosen.cols), "a row for each of `x`")
    weights.require_shape(ids.shape, "as `expert_ids` is")
    experts = Experts(
        count,
        chosen.cols,
        down,
        bias(Operand.DOWN_BIAS, k),
        chosen,
        weights.matrix(weights.dtype(FP32, FP16, BF16)),
        bool(options.interleaved),
    )
    d, saved = Matrix.dense(x.rows, k, dtype), None
    if out := arguments.get(D):
        out.require_shape((x.rows, k), "as `x` is")
        d = out.matrix(out.dtype(dtype))
    if kept := arguments.get(Operand.PREACTIVATION):
        if gate_up.dtype.is_fp8:
            raise InputError("fp8 experts have no backward pass: call them without gradients")
        saved = kept.matrix(kept.dtype(dtype))
        if saved != Matrix.strided(
            x.rows * chosen.cols, 2 * n, dtype, 2 * n, 1, saved.offset & -16
        ):
            raise InputError("`preactivation` must be a dense, aligned [T*k,2I]")
    terms = {"bias": bias(BIAS, 2 * n), "preactivation": saved, **_gate(options)}
    terms["numerics"] = Numerics(batch_invariant=bool(options.batch_invariant))
    problem = Problem(
        x.rows, n, k, x, gate_up, d, grouping=experts, quantisation=quantisation, **terms
    )
    return Request(problem, (x.rows, k), backend=options.backend)


def _gate(options: Options) -> dict[str, Any]:
    activation, limit = options.activation, options.limit
    if activation == GPT_OSS:
        if limit is not None and not (isinstance(limit, Real) and limit > 0):
            raise InputError(f"`limit` is {limit!r}: it must be a positive number")
        return {"limit": GPT_OSS_LIMIT if limit is None else float(limit)}
    if activation not in (None, *ACTIVATIONS):
        choices = ", ".join((*ACTIVATIONS, GPT_OSS))
        raise InputError(f"unknown activation {activation!r}: use {choices} or None")
    if limit is not None:
        raise InputError(f'`limit` belongs to activation="{GPT_OSS}", and not to {activation!r}')
    return {"activation": activation}


OPERATION = Operation("moe", NAMES, parse, required=REQUIRED)
