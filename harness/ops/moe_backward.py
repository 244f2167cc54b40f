"""The backward pass of `harness.moe`. It is `harness.torch`'s, and no public function."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from harness.ops import moe
from harness.ops.arrays.argument import Argument
from harness.ops.operation import Operation
from harness.ops.request import Options, Request
from harness.spec import BIAS, A, B
from harness.spec.aspects.experts import ExpertGradients
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand

# Each gradient, in the order of `Operand`, and whose shape and type it has.
_OWNERS = {
    Operand.GRAD_OUT: A,
    Operand.GRAD_B: B,
    Operand.GRAD_BIAS: BIAS,
    Operand.GRAD_DOWN: Operand.DOWN,
    Operand.GRAD_DOWN_BIAS: Operand.DOWN_BIAS,
    Operand.GRAD_EXPERT_WEIGHTS: Operand.EXPERT_WEIGHTS,
}


def moe_backward(
    forward: tuple[Any, ...], options: Options, grad_out: Any, *, grad_gate_up: Any = None,
    grad_gate_up_bias: Any = None, grad_down: Any = None, grad_down_bias: Any = None,
    grad_weights: Any = None,
) -> Any:  # fmt: skip
    """Returns x's gradient, and fills each of the others that is given, unless `x` is empty.

    `forward` is `moe.arrays_of(...)`, with the preactivation that the forward pass wrote.
    """
    others = grad_gate_up, grad_gate_up_bias, grad_down, grad_down_bias, grad_weights
    return OPERATION.run(*moe.with_formats((*forward, grad_out, *others), options))


def parse(arguments: Mapping[Operand, Argument], options: Options) -> Request:
    request = moe.parse(arguments, options)
    problem = request.problem

    def like(gradient: Argument, owner: Operand) -> Matrix:
        gradient.require_shape(arguments[owner].shape, f"as `{moe.NAMES[owner]}` is")
        dtype = gradient.dtype(problem.operands[owner].dtype)
        if owner in (BIAS, Operand.DOWN_BIAS):
            return gradient.lines((gradient.shape[0], gradient.shape[1]), dtype, "")
        return gradient.last_two.matrix(dtype).along(*gradient.leading)

    given: dict[str, Any] = {
        o.name.lower(): like(arguments[o], of) for o, of in _OWNERS.items() if o in arguments
    }
    gradients = ExpertGradients(**vars(problem.grouping), **given)
    return replace(request, problem=problem.replace(grouping=gradients))


OPERATION = Operation(
    "moe_backward",
    moe.NAMES | {operand: operand.name.lower() for operand in _OWNERS},
    parse,
    required=(*moe.REQUIRED, Operand.PREACTIVATION, Operand.GRAD_OUT),
)
