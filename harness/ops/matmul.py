"""`harness.matmul`."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.ops.arrays.argument import Argument, dtype_from
from harness.ops.batches import broadcast, over_the_batch
from harness.ops.operation import Operation
from harness.ops.request import Options, Request
from harness.ops.select.choice import BACKENDS, prepare
from harness.spec.dtypes import BF16, DTYPES, E4M3, E5M2, FP16, FP32, DType
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix
from harness.spec.operands import BIAS, SCALE_A, SCALE_B, SCALE_OUT, A, B, C, D, Operand
from harness.spec.problem import Problem
from harness.spec.route import Route


def matmul(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    bias: Any = None,
    activation: str | None = None,
    c: Any = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    scale_a: Any = None,
    scale_b: Any = None,
    scale_out: Any = None,
    fast_accum: bool = False,
    out_dtype: Any = None,
    backend: str = "auto",
    stream: Any = None,
) -> Any:
    """`activation(alpha * (scale_a * a) @ (scale_b * b) + beta * c + bias)`, rounded once.

    `scale_out` multiplies that before it is rounded, and an fp8 output saturates.
    `a` is `[M,K]` and `b` is `[K,N]`, with any strides, so a linear layer is `matmul(x, w.T)`.
    Leading dimensions are a batch, and broadcast.
    Returns `out`, or a new array of `a`'s kind. docs/matmul.md has the rules for each argument.
    """
    options = (activation, backend, fast_accum, out_dtype, alpha, beta, False, None)
    return OPERATION((a, b, out, c, bias, scale_a, scale_b, None, scale_out), options, stream)


def route(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    bias: Any = None,
    activation: str | None = None,
    c: Any = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    scale_a: Any = None,
    scale_b: Any = None,
    scale_out: Any = None,
    fast_accum: bool = False,
    out_dtype: Any = None,
    backend: str = "auto",
    stream: Any = None,
) -> Route:
    options = Options(activation, backend, fast_accum, out_dtype, alpha, beta)
    return OPERATION.route((a, b, out, c, bias, scale_a, scale_b, None, scale_out), options, stream)


def parse(arguments: Mapping[Operand, Argument], options: Options) -> Request:
    if len(arguments[A].shape) <= 2 and len(arguments[B].shape) <= 2:
        return parse_one(arguments, options)
    one = parse_one({operand: x.last_two for operand, x in arguments.items()}, options)
    return over_the_batch(one, arguments)


def parse_one(arguments: Mapping[Operand, Argument], options: Options) -> Request:
    activation, backend, fast_accum, out_dtype, alpha, beta, *_ = options
    require_backend(backend)
    a = arguments[A].matrix(arguments[A].dtype(*DTYPES.values()))
    is_fp8 = a.dtype.is_fp8
    b = arguments[B].matrix(arguments[B].dtype(*((E4M3, E5M2) if is_fp8 else (a.dtype,)))).T
    m, k, n = a.rows, a.cols, b.rows
    arguments[B].require_shape((k, n), f"since `a` has shape {(m, k)}")
    d = _output(arguments.get(D), m, n, a.dtype, out_dtype)
    bias, bias_types = (
        arguments.get(BIAS),
        (BF16, FP16, FP32) if d.dtype.is_fp8 else (d.dtype, FP32),
    )
    problem = Problem(
        m, n, k, a, b, d,
        c=_residual(arguments.get(C), beta, d),
        bias=bias.vector(n, bias.dtype(*bias_types), "one for each column") if bias else None,
        activation=activation,
        alpha=float(alpha),
        beta=float(beta),
        scale_a=_scale(arguments.get(SCALE_A), (m, 1), "row of `a`"),
        scale_b=_scale(arguments.get(SCALE_B), (1, n), "column of `b`"),
        scale_out=_scale(arguments.get(SCALE_OUT), (1, 1), "output array"),
        fast_accum=bool(fast_accum) and is_fp8,
    )  # fmt: skip
    if alpha == 0:  # as in BLAS, the factors are not read, so their NaNs cannot spread
        a, b = Matrix.dense(m, 0, a.dtype), Matrix.dense(n, 0, b.dtype)
        problem = problem.replace(k=0, a=a, b=b, alpha=1.0, scale_a=None, scale_b=None)
    return Request(problem, (m, n), None if d.dtype == a.dtype else d.dtype, C, backend)


def require_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise InputError(f"unknown `backend` {backend!r}: use one of {', '.join(BACKENDS)}")


def _output(out: Argument | None, m: int, n: int, inputs: DType, out_dtype: Any) -> Matrix:
    allowed: tuple[DType, ...] = (BF16, FP16, FP32) if inputs.is_fp8 else (inputs, FP32)
    allowed += (E4M3, E5M2)
    if out_dtype is not None:
        allowed = (dtype_from("out_dtype", out_dtype, allowed),)
    if out is None:
        return Matrix.dense(m, n, allowed[0])
    out.require_shape((m, n), "the rows of `a` by the columns of `b`")
    return out.matrix(out.dtype(*allowed))


def _residual(c: Argument | None, beta: float, d: Matrix) -> Matrix | None:
    if c is None:
        if beta != 0:
            raise InputError(f"`beta` is {beta}, but there is no `c`: pass one, which may be `out`")
        return None
    c.require_shape((d.rows, d.cols), "the output's")
    matrix = c.matrix(c.dtype(d.dtype, FP16, BF16, FP32))
    return matrix if beta != 0 else None  # never read, so its NaNs cannot spread


def _scale(scale: Argument | None, shape: tuple[int, int], owner: str) -> Matrix | None:
    if scale is None:
        return None
    dtype, length = scale.dtype(FP32), shape[0] * shape[1]
    if all(extent == 1 for extent in scale.shape):
        return Matrix.strided(1, 1, dtype, 1, 1, scale.offset)
    if scale.shape == (length, 1) == shape:
        return scale.matrix(dtype).T
    if scale.shape != shape:
        scale.require_shape((length,), f"one for each {owner}, or a single value")
    return scale.rows(dtype)


def _result_of(arrays: Sequence[Any], options: Options) -> tuple[Sequence[int], Any]:
    a, b = arrays[0], arrays[1]
    shape = *broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[-1:]
    return shape, result_dtype(a, options)


def result_dtype(a: Any, options: Options) -> Any:
    return options.out_dtype or ("bf16" if a.itemsize == 1 else None)


OPERATION = Operation(
    "matmul",
    {o: o.name.lower() for o in (A, B, C, BIAS, SCALE_A, SCALE_B, SCALE_OUT)} | {D: "out"},
    parse,
    lambda request, device: prepare(request.problem, request.backend, device),
    _result_of,
)
