"""`harness.gated_matmul`."""

from collections.abc import Mapping
from typing import Any

from harness.ops.arrays.argument import Argument
from harness.ops.matmul import require_backend
from harness.ops.operation import Operation
from harness.ops.request import Options, Request
from harness.spec.dtypes import BF16, FP16, FP32
from harness.spec.formats import Numerics
from harness.spec.matrix import Matrix
from harness.spec.operands import UP, A, B, D, Operand
from harness.spec.problem import Problem
from harness.spec.route import Route


def gated_matmul(
    x: Any,
    gate: Any,
    up: Any,
    *,
    activation: str | None = "silu",
    out: Any = None,
    batch_invariant: bool | None = None,
    backend: str = "auto",
    stream: Any = None,
) -> Any:
    """`activation(x @ gate.T) * (x @ up.T)`, rounded once: the first half of a gated MLP.

    `x` is `[M,K]`. `gate` and `up` are `[N,K]`, as a model stores them.
    """
    arrays = (x, gate, out, None, None, None, None, up)
    return OPERATION(arrays, Options(activation, backend, batch_invariant=batch_invariant), stream)


def route(
    x: Any,
    gate: Any,
    up: Any,
    *,
    activation: str | None = "silu",
    out: Any = None,
    batch_invariant: bool | None = None,
    backend: str = "auto",
    stream: Any = None,
) -> Route:
    arrays = (x, gate, out, None, None, None, None, up)
    options = Options(activation, backend, batch_invariant=batch_invariant)
    return OPERATION.route(arrays, options, stream)


def _parse(arguments: Mapping[Operand, Argument], options: Options) -> Request:
    require_backend(options.backend)
    dtype = arguments[A].dtype(FP16, BF16, FP32)
    a, gate, up = (arguments[o].matrix(arguments[o].dtype(dtype)) for o in (A, B, UP))
    m, k, n = a.rows, a.cols, gate.rows
    arguments[B].require_shape((n, k), f"since `x` has shape {(m, k)}")
    arguments[UP].require_shape((n, k), "the shape of `gate`")
    d = Matrix.dense(m, n, dtype)
    if out := arguments.get(D):
        out.require_shape((m, n), "the rows of `x` by the rows of `gate`")
        d = out.matrix(out.dtype(dtype, FP32))
    numerics = Numerics(batch_invariant=bool(options.batch_invariant))
    problem = Problem(m, n, k, a, gate, d, activation=options.activation, up=up, numerics=numerics)
    return Request(problem, (m, n), backend=options.backend)


OPERATION = Operation(
    "gated_matmul",
    {A: "x", B: "gate", UP: "up", D: "out"},
    _parse,
    result_of=lambda arrays, options: ((*arrays[0].shape[:1], *arrays[1].shape[:1]), None),
)
