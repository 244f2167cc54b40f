"""The batched, grouped and expert kernels' arithmetic on the CPU, behind the launcher's own checks.

It rounds where they do, and its backward pass works from the kept pre-activation, as theirs does.
"""

import float64
import quantised
import torch
from torch._C import DispatchKey, _SetExcludeDispatchKeyGuard

from harness.ops.arrays.argument import Argument
from harness.ops.arrays.pytorch import TORCH_DTYPES
from harness.ops.packed_weight import Described
from harness.ops.request import Options
from harness.spec import BlockScales
from harness.spec.operands import Operand


def run(operation, arrays, options):
    """As `Operation.run`. It returns the problem too."""
    options = Options(*options)
    given = {Operand(i): t.detach() for i, t in enumerate(arrays) if t is not None}
    arguments = {
        o: Argument.of(operation._names[o], (t.shape, t.stride(), t.dtype, 0), t.data_ptr() % 16)
        for o, t in given.items()
    }
    request = operation._parse(arguments, options)
    named = {operation._names[o]: t for o, t in given.items()}
    if (out := arrays[Operand.D]) is None:
        out = arrays[0].new_empty(request.out_shape, dtype=TORCH_DTYPES[request.problem.d.dtype])
    if out.numel():
        is_scaled = isinstance(request.problem.quantisation, BlockScales)
        compute = _OWN.get(operation.function) or getattr(float64, operation.function)
        compute = getattr(quantised, operation.function) if is_scaled else compute
        for operand, packing in (
            (Operand.B, options.packing),
            (Operand.DOWN, options.down_packing),
        ):
            if packing:
                arrays = given[operand], given.get(Operand.ORDER), request.problem.dtype.numpy_name
                named[operation._names[operand]] = Described.of(packing).dense(*arrays)
        terms = {name: value for name, value in options._asdict().items() if value is not None}
        out.copy_(compute(**named, **{"activation": None} | terms).value)
    return request.problem, out


def _sorted_slots(layer):
    """The place of each row among all the slots."""
    return layer.chosen.flatten(0, 1).T.nonzero()[:, 1]


def _gates_first(layer, width):
    columns = torch.arange(width)
    return columns.view(-1, 2).T.flatten() if layer.interleaved else columns


def _forward(preactivation=None, **arguments):
    layer = float64.Layer(**arguments)
    sums = layer.project(*layer.first)
    if preactivation is not None:
        rows = sums.flatten(0, 1)[_sorted_slots(layer)][:, _gates_first(layer, sums.shape[2])]
        preactivation.fill_(torch.nan)[: len(rows)] = rows
    outputs = layer.project(layer.gated(sums).value.to(layer.dtype).double(), *layer.second)
    return float64.Bounded((layer.weights * outputs.to(layer.dtype)).sum(1))


def _backward(preactivation, grad_out, **arguments):
    layer, width = float64.Layer(**arguments), preactivation.shape[1]
    slots, sums = _sorted_slots(layer), layer.chosen.new_zeros(*layer.chosen.shape[:2], width)
    kept = preactivation[: len(slots), _gates_first(layer, width).argsort()]
    sums.flatten(0, 1)[slots] = kept.double()
    with (  # a registered op runs with autograd switched off
        _SetExcludeDispatchKeyGuard(DispatchKey.AutogradFunctionality, False),
        _SetExcludeDispatchKeyGuard(DispatchKey.ADInplaceOrView, False),
    ):
        gradients = layer.gradients(grad_out, sums)
    for target, owner in _OWNERS.items():
        if target in arguments:
            arguments[target].copy_(gradients[owner].value)
    return gradients["x"]


_OWN = {"moe": _forward, "moe_backward": _backward}
_OWNERS = {
    "grad_b": "gate_up",
    "grad_bias": "gate_up_bias",
    "grad_down": "down",
    "grad_down_bias": "down_bias",
    "grad_expert_weights": "weights",
}
