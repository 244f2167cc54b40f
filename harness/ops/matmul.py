"""`harness.matmul`."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.ops.arrays.argument import Argument, dtype_from
from harness.ops.batches import broadcast, over_the_batch
from harness.ops.factors import factors, single_scale
from harness.ops.operation import Operation
from harness.ops.packed_weight import Described, PackedWeight
from harness.ops.request import Options, Request
from harness.ops.select.choice import BACKENDS
from harness.spec.aspects.aspect import UNQUANTISED
from harness.spec.dtypes import BF16, E4M3, E5M2, FP16, FP32, DType
from harness.spec.errors import InputError
from harness.spec.formats import Numerics
from harness.spec.matrix import Matrix
from harness.spec.operands import BIAS, SCALE_A, SCALE_B, SCALE_OUT, A, B, C, D, Operand
from harness.spec.problem import Problem
from harness.spec.route import Route

PRECISIONS = (None, "fp32", "tf32")
_ORDER = int(Operand.ORDER)  # Dynamo cannot index by an `Operand`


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
    precision: str | None = None,
    out_dtype: Any = None,
    batch_invariant: bool | None = None,
    backend: str = "auto",
    stream: Any = None,
) -> Any:
    """`activation(alpha * (scale_a * a) @ (scale_b * b) + beta * c + bias)`, rounded once.

    `scale_out` multiplies that before it is rounded, and an fp8 output saturates.
    `a` is `[M,K]` and `b` is `[K,N]`, with any strides, so a linear layer is `matmul(x, w.T)`.
    Leading dimensions are a batch, and broadcast. `b` may be a `PackedWeight`.
    Returns `out`, or a new array of `a`'s kind. docs/matmul.md has the rules for each argument.
    """
    options = (  # the fields of `Options`, which would take a microsecond to build
        activation,
        backend,
        fast_accum,
        out_dtype,
        alpha,
        beta,
        False,
        None,
        precision,
        batch_invariant,
        None,
        None,
    )
    arrays = (a, b, out, c, bias, scale_a, scale_b, None, scale_out)
    if type(b) is PackedWeight:
        arrays, options = with_packed_b(arrays, Options(*options))
    return OPERATION(arrays, options, stream)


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
    precision: str | None = None,
    out_dtype: Any = None,
    batch_invariant: bool | None = None,
    backend: str = "auto",
    stream: Any = None,
) -> Route:
    options = Options(
        activation, backend, fast_accum, out_dtype, alpha, beta,
        precision=precision, batch_invariant=batch_invariant,
    )  # fmt: skip
    arrays = (a, b, out, c, bias, scale_a, scale_b, None, scale_out)
    return OPERATION.route(*with_packed_b(arrays, options), stream)


def with_packed_b(arrays: tuple[Any, ...], options: Options) -> tuple[Any, Any]:
    """A B that is a `PackedWeight` becomes its bytes and its description."""
    if type(weight := arrays[1]) is not PackedWeight:
        return arrays, options
    arrays = arrays[0], weight.data, *arrays[2:]
    if weight.order is not None:
        arrays += (None,) * (_ORDER - len(arrays)) + (weight.order,)
    return arrays, options.packed(weight.description)


def parse(arguments: Mapping[Operand, Argument], options: Options) -> Request:
    if len(arguments[A].shape) <= 2 and len(arguments[B].shape) <= 2:
        return parse_one(arguments, options)
    one = parse_one({operand: x.last_two for operand, x in arguments.items()}, options)
    return over_the_batch(one, arguments)


def parse_one(arguments: Mapping[Operand, Argument], options: Options) -> Request:
    activation, backend, fast_accum, out_dtype, alpha, beta, *_ = options
    require_backend(backend)
    of_factors = factors(arguments, options)
    m, n, dtype = of_factors["m"], of_factors["n"], of_factors["a"].dtype
    d = _output(arguments.get(D), m, n, dtype, out_dtype)
    bias_types = (BF16, FP16, FP32) if d.dtype.is_fp8 else (d.dtype, FP32)
    bias, scale_out = arguments.get(BIAS), arguments.get(SCALE_OUT)
    if options.precision not in PRECISIONS:
        raise InputError(f"unknown `precision` {options.precision!r}: use 'tf32', 'fp32' or None")
    is_fast = bool(fast_accum) and dtype.is_fp8 and "quantisation" not in of_factors
    is_tf32 = options.precision == "tf32" and dtype == FP32
    problem = Problem(
        **of_factors,
        d=d,
        c=_residual(arguments.get(C), beta, d),
        bias=bias.vector(n, bias.dtype(*bias_types), "one for each column") if bias else None,
        activation=activation,
        alpha=float(alpha),
        beta=float(beta),
        scale_out=single_scale(scale_out) if scale_out else None,
        numerics=Numerics(is_fast, is_tf32, bool(options.batch_invariant)),
    )
    if alpha == 0 or (problem.k == 0 and problem.aspects):
        # As in BLAS, the factors are not read, so their NaNs cannot spread.
        a, b = (
            Matrix.dense(m, 0, dtype),
            Matrix.dense(n, 0, problem.b.dtype if dtype.is_fp8 else dtype),
        )
        problem = problem.replace(
            k=0, a=a, b=b, alpha=1.0, scale_a=None, scale_b=None, quantisation=UNQUANTISED
        )
    return Request(problem, (m, n), None if d.dtype == dtype else d.dtype, C, backend)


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


def _result_of(arrays: Sequence[Any], options: Options) -> tuple[Sequence[int], Any]:
    a, b = arrays[0], arrays[1]
    shape = *broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns_of(b, options)
    return shape, result_dtype(a, options)


def columns_of(b: Any, options: Options) -> Sequence[int]:
    return Described.of(options.packing).shape[1:] if options.packing else b.shape[-1:]


def result_dtype(a: Any, options: Options) -> Any:
    return options.out_dtype or ("bf16" if a.itemsize == 1 else None)


OPERATION = Operation(
    "matmul",
    {o: o.name.lower() for o in (A, B, C, BIAS, SCALE_A, SCALE_B, SCALE_OUT, Operand.ORDER)}
    | {D: "out"},
    parse,
    result_of=_result_of,
)
