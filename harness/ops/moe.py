"""`harness.moe`."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from harness.ops.arrays.argument import Argument
from harness.ops.matmul import require_backend
from harness.ops.operation import Operation
from harness.ops.request import Options, Request
from harness.ops.select.choice import prepare
from harness.spec import BIAS, A, B, D, Problem
from harness.spec.aspects.experts import Experts
from harness.spec.dtypes import BF16, FP16, FP32, INT32, INT64
from harness.spec.epilogue.activate import ACTIVATIONS
from harness.spec.errors import InputError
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
    Operand.DOWN: "down",
    Operand.DOWN_BIAS: "down_bias",
    Operand.EXPERT_IDS: "expert_ids",
    Operand.EXPERT_WEIGHTS: "weights",
}
REQUIRED = (B, Operand.DOWN, Operand.EXPERT_IDS, Operand.EXPERT_WEIGHTS)
_UNUSED = (None,) * (Operand.PREACTIVATION - BIAS - 1)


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
    interleaved: bool = False,
    limit: float | None = None,
    out: Any = None,
    backend: str = "auto",
    stream: Any = None,
) -> Any:
    """A whole expert layer: each token through its experts' gated MLPs, weighted and summed.

    `x` is `[T,H]`, `gate_up` `[E,2I,H]`, `down` `[E,H,I]`, and `expert_ids` and `weights` `[T,k]`.
    An id that names no expert is skipped. docs/experts.md has the rules, and gpt-oss's variant.
    """
    arrays = arrays_of(x, gate_up, down, expert_ids, weights, gate_up_bias, down_bias, out)
    return OPERATION(
        arrays, Options(activation, backend, interleaved=interleaved, limit=limit), stream
    )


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
    interleaved: bool = False,
    limit: float | None = None,
    out: Any = None,
    backend: str = "auto",
    stream: Any = None,
) -> Route:
    arrays = arrays_of(x, gate_up, down, expert_ids, weights, gate_up_bias, down_bias, out)
    options = Options(activation, backend, interleaved=interleaved, limit=limit)
    return OPERATION.route(arrays, options, stream)


def arrays_of(
    x: Any, gate_up: Any, down: Any, expert_ids: Any, weights: Any, gate_up_bias: Any = None,
    down_bias: Any = None, out: Any = None, preactivation: Any = None,
) -> tuple[Any, ...]:  # fmt: skip
    """In the order of `Operand`. `preactivation` is a new `[T*k,2I]`, for the backward pass."""
    of_the_layer = preactivation, down, down_bias, expert_ids, weights
    return x, gate_up, out, None, gate_up_bias, *_UNUSED, *of_the_layer


def parse(arguments: Mapping[Operand, Argument], options: Options) -> Request:
    require_backend(options.backend)
    dtype = arguments[A].dtype(FP16, BF16, FP32)
    x, gate_up, down = arguments[A].matrix(dtype), arguments[B], arguments[Operand.DOWN]
    if len(gate_up.shape) != 3 or gate_up.shape[1] % 2 or gate_up.shape[2] != x.cols:
        raise InputError(
            f"`gate_up` has shape {gate_up.shape}: it must be [E,2I,{x.cols}], since `x` has shape "
            f"{(x.rows, x.cols)}. For a model that stores [E,H,2I], pass `gate_up.mT`"
        )
    count, n, k = gate_up.shape[0], gate_up.shape[1] // 2, x.cols
    why = f"since `gate_up` has shape {gate_up.shape}"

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
        down.stack((count, k, n), down.dtype(dtype), why),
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
        saved = kept.matrix(kept.dtype(dtype))
        if saved != Matrix.strided(
            x.rows * chosen.cols, 2 * n, dtype, 2 * n, 1, saved.offset & -16
        ):
            raise InputError("`preactivation` must be a dense, aligned [T*k,2I]")
    b = gate_up.stack((count, 2 * n, k), gate_up.dtype(dtype), why)
    terms = {"bias": bias(BIAS, 2 * n), "preactivation": saved, **_gate(options)}
    problem = Problem(x.rows, n, k, x, b, d, grouping=experts, **terms)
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


OPERATION = Operation(
    "moe",
    NAMES,
    parse,
    lambda request, device: prepare(request.problem, request.backend, device),
    required=REQUIRED,
)
