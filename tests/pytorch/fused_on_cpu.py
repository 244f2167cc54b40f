"""The fused kernels' arithmetic on the CPU, behind the launcher's own checks. It rounds once."""

import torch

from harness.ops import fused
from harness.ops.arrays.argument import Argument
from harness.ops.arrays.pytorch import TORCH_DTYPES
from harness.spec.aspects.shared_input import PLACES
from harness.spec.operands import BIAS, UP, A, B, C, D, Operand
from harness.torch.fusion import unfused
from harness.torch.gradients import rows

BACKWARD = fused.GRADIENT, fused.INPUT_GRADIENT
OPERATIONS = fused.FORWARD, fused.SHARED, fused.WEIGHT_GRADIENT, *BACKWARD


def run(operation, arrays, options):
    """As `Operation.run`. It returns the problem too."""
    given = {Operand(i): t.detach() for i, t in enumerate(arrays) if t is not None}
    arguments = {
        o: Argument.of(o.name, (t.shape, t.stride(), t.dtype, 0), t.data_ptr() % 64)
        for o, t in given.items()
    }
    request = operation._parse(arguments, options)
    out = (
        given[A].new_empty(request.out_shape, dtype=TORCH_DTYPES[request.problem.d.dtype])
        if arrays[D] is None
        else arrays[D]
    )
    with torch.autocast("cpu", enabled=False), torch.no_grad():
        wide = {operand: t.float() for operand, t in given.items()}
        if operation is fused.WEIGHT_GRADIENT:
            wide = {operand: rows(t).T for operand, t in wide.items()}
        if operation in BACKWARD:
            wide[B] = wide[B].T
        for operand, values in _results(wide, options).items():
            (out if operand is D else given[operand]).copy_(values)
    return request.problem, out


def _results(given, options):
    def sums(weight, bias):
        return options.alpha * given[A] @ given[weight].T + given.get(bias, 0)

    if Operand.B2 in given:
        return {own[D]: sums(own[B], own[BIAS]) for own in PLACES if own[B] in given}
    if Operand.SUMS in given:
        saved = given[Operand.SUMS], given.get(Operand.UP_SUMS), options.activation
        gradients = unfused.through_activation(sums(B, BIAS), *saved)
        return dict(zip((D, Operand.GRAD_UP), gradients, strict=False))
    both = [sums(B, BIAS), sums(UP, Operand.UP_BIAS) if UP in given else None]
    results = {D: unfused.activated(*both, options.activation) + given.get(C, 0)}
    if Operand.PREACTIVATION in given:
        results[Operand.PREACTIVATION] = torch.cat([x for x in both if x is not None], -1)
    return results
