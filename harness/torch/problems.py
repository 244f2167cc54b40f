"""The `Problem` that a call on tensors would be, on any device."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from harness.ops.arrays.argument import Argument
from harness.ops.request import Options, Request
from harness.spec import Problem
from harness.spec.operands import Operand

_KEYED_ALIGNMENT = 16  # bytes; more than this would only split one tuning key into many rows


def problem_of(
    parse: Callable[[Mapping[Operand, Argument], Options], Request],
    arrays: Sequence[Tensor | None],
    options: Options,
    names: Mapping[Operand, str] | None = None,
) -> Problem:
    """It raises what the launcher would, except that fp64 passes for fp32."""

    def argument(operand: Operand, x: Tensor) -> Argument:
        dtype = torch.float32 if x.dtype is torch.float64 else x.dtype
        offset = x.storage_offset() * x.element_size()  # every storage starts aligned
        name = names[operand] if names else operand.name.lower()
        layout = x.shape, x.stride(), dtype, 0
        return Argument.of(name, layout, (offset & -offset) % _KEYED_ALIGNMENT)

    given = ((Operand(index), x) for index, x in enumerate(arrays) if x is not None)
    return parse({operand: argument(operand, x) for operand, x in given}, options).problem
