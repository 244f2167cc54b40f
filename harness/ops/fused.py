"""A layer's product with what surrounds it. They are `harness.torch.fusion`'s way in.

As in linear.py, the weights are `[N,K]`, and every array with rows may have any leading dimensions.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from harness.gpu.device import Device, device_at
from harness.gpu.program import Program
from harness.kernels.repacking import after_repacking
from harness.ops import linear
from harness.ops.any_rows import LayerOperation
from harness.ops.arrays.argument import Argument
from harness.ops.custom.ahead import ahead
from harness.ops.custom.steps import custom_steps, why_not_custom
from harness.ops.matmul import parse_one
from harness.ops.operation import Operation
from harness.ops.request import Options, Request
from harness.ops.select.choice import prepare
from harness.ops.select.layers import builds_for, for_layer
from harness.spec import BIAS, UP, A, B, C, D, Problem
from harness.spec.aspects.shared_input import PLACES, SharedInput
from harness.spec.dtypes import BF16, FP16
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand
from harness.spec.route import Route

Arguments = Mapping[Operand, Argument]
Parse = Callable[[Arguments, Options], Request]


def _plain(arguments: Arguments, options: Options, transposed: bool = True) -> Request:
    own = {o: x for o, x in arguments.items() if o in (A, B, D, BIAS)}
    return linear.parse(transposed, own, options._replace(beta=0.0))


def _by_row(given: Argument | None, problem: Problem, cols: int) -> Matrix | None:
    if given is None:
        return None
    if (math.prod(given.shape[:-1]), *given.shape[-1:]) != (problem.m, cols):
        raise InputError(f"`{given.name}` has shape {given.shape}: it must be {(problem.m, cols)}")
    return given.rows(given.dtype(problem.dtype))


def _written(given: Argument | None, problem: Problem, cols: int) -> Matrix | None:
    matrix = _by_row(given, problem, cols)
    if given and matrix != replace(
        Matrix.dense(problem.m, cols, problem.dtype), offset=given.offset & -16
    ):
        raise InputError(f"`{given.name}` must be dense, and start on 16 bytes")
    return matrix


def parse_forward(arguments: Arguments, options: Options, transposed: bool = True) -> Request:
    request = _plain(arguments, options, transposed)
    problem, up = request.problem, None
    terms = {"c": _by_row(arguments.get(C), problem, problem.n), "beta": float(options.beta)}
    if UP in arguments:
        arguments[UP].require_shape(arguments[B].shape, "the shape of the gate's weight")
        own = {A: A, B: UP, BIAS: Operand.UP_BIAS}
        up = _plain({o: arguments[x] for o, x in own.items() if x in arguments}, options).problem
        terms |= {"up": up.b, "up_bias": up.bias}
    kept = _written(arguments.get(Operand.PREACTIVATION), problem, problem.n * (2 if up else 1))
    return replace(request, problem=problem.replace(**terms, preactivation=kept))


def parse_gradient(arguments: Arguments, options: Options) -> Request:
    request = _plain(arguments, options._replace(activation=None), transposed=False)
    problem = request.problem
    sums, up_sums = (
        _by_row(arguments.get(o), problem, problem.n) for o in (Operand.SUMS, Operand.UP_SUMS)
    )
    grad_up = _written(arguments.get(Operand.GRAD_UP), problem, problem.n)
    terms = {"sums": sums, "up_sums": up_sums, "grad_up": grad_up}
    return replace(request, problem=problem.replace(**terms, forward_activation=options.activation))


def parse_weight_gradient(arguments: Arguments, options: Options) -> Request:
    def flat(given: Argument) -> Argument:
        rows = given.rows(given.dtype(FP16, BF16))
        return replace(
            given, shape=(rows.rows, rows.cols), strides=(rows.row_stride, rows.col_stride)
        )

    left = flat(arguments[A])
    turned = replace(left, shape=left.shape[::-1], strides=left.strides[::-1])
    return parse_one({**arguments, A: turned, B: flat(arguments[B])}, options)


def parse_shared(arguments: Arguments, options: Options) -> Request:
    first, *others = (
        _plain(
            {A: arguments[A]} | {o: arguments[x] for o, x in own.items() if x in arguments}, options
        )
        for own in PLACES
        if own[B] in arguments
    )
    problems = [request.problem for request in (first, *others)]
    for own in problems:
        is_usable = all(x.is_row_major and x.alignment >= 16 for x in (own.a, own.b))
        if not (is_usable and own.k and own.n and own.defines == first.problem.defines):
            raise InputError("products share a launch only if they are aligned, and laid out alike")
    matrices = [x for own in problems[1:] for x in (own.b, own.d, own.bias)]
    grouping = SharedInput(*matrices)  # type: ignore[arg-type]
    return replace(first, problem=first.problem.replace(grouping=grouping))


def _prepare(request: Request, device: Device) -> tuple[Route, Program]:
    return prepare(request.problem, request.backend, device, for_layer)


def _operation(function: str, parse: Parse, kind: type[Operation] = LayerOperation) -> Operation:
    names = {operand: operand.name.lower() for operand in Operand}
    return kind(
        function, names | {A: "input", B: "weight", D: "out"}, parse, _prepare, required=(B,)
    )


FORWARD = _operation("fused_linear", parse_forward)
SHARED = _operation("shared_input", parse_shared)
GRADIENT = _operation("activation_gradient", parse_gradient)
INPUT_GRADIENT = _operation("input_gradient", partial(parse_forward, transposed=False))
WEIGHT_GRADIENT = _operation("weight_gradient", parse_weight_gradient, Operation)


def prebuild(problem: Problem, gpu: int, for_every_m: bool) -> None:
    """Starts its builds, and returns at once."""

    def start_each() -> None:
        if why_not_custom(problem, device := device_at(gpu).spec):
            return
        aligned = after_repacking(problem)
        every = for_every_m and builds_for(aligned, device).configs
        for config in every or for_layer(aligned, device)[:1]:
            ahead(partial(custom_steps, problem, config, device))

    ahead(start_each)
