"""`harness.moe`, as three ops: for inference, for training, and its backward pass.

A `PackedWeight` comes as its bytes, with its description among the options.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, _SetExcludeDispatchKeyGuard

from harness.ops.moe import NAMES, OPERATION, arrays_of, parse
from harness.ops.moe_backward import moe_backward
from harness.ops.packed_weight import Described
from harness.ops.request import Options
from harness.spec import Problem
from harness.torch.problems import problem_of
from harness.torch.twins.reference import expert_layer
from harness.torch.twins.twin import MODE, Twin, applier

_TENSORS = (
    "Tensor x, Tensor gate_up, Tensor down, Tensor expert_ids, Tensor weights, "
    "Tensor? gate_up_bias, Tensor? down_bias"
)
_OPTIONS = "str? activation, bool interleaved, float? limit, str? packing, str? down_packing"
_COUNT = 7  # of those tensors
# What `moe_backward` calls the gradient of each. It always returns x's.
_GRADIENTS = (
    None, "grad_gate_up", "grad_down", None, "grad_weights", "grad_gate_up_bias", "grad_down_bias"
)  # fmt: skip


@lru_cache(256)
def options_for(
    activation: str | None, interleaved: bool, limit: float | None, packing: str | None,
    down_packing: str | None, batch_invariant: bool = False,
) -> Options:  # fmt: skip
    return Options(
        activation, interleaved=interleaved, limit=limit, batch_invariant=batch_invariant,
        packing=packing, down_packing=down_packing,
    )  # fmt: skip


def _sides(shape: Sequence[int], packing: str | None) -> Sequence[int]:
    """Of one expert's weight."""
    return shape[1:] if packing is None else Described.of(packing).shape


def _multiplies(shapes: Any, down_packing: str | None) -> int:
    """In each of the three projections."""
    down, expert_ids = shapes[2:4]
    return expert_ids.numel() * math.prod(_sides(down, down_packing))


class _Layer(Twin):
    schema = f"moe({_TENSORS}, {_OPTIONS}, {MODE}) -> Tensor"
    autocasts = ("x", "gate_up", "down", "gate_up_bias", "down_bias")

    def launch(self, *arguments: Any, **mode: bool) -> Any:
        return OPERATION.run(
            arrays_of(*arguments[:_COUNT]), options_for(*arguments[_COUNT:], **mode)
        )

    def reference(self, *arguments: Any) -> Any:
        self.listed(*arguments)  # so that a bad argument is the same error on every device
        return expert_layer(*arguments)[0].contiguous()

    def unwritten(self, *arguments: Any) -> Any:
        return arguments[0].new_empty(arguments[0].shape)

    def flops(self, *shapes: Any, out_shape: Any) -> int:
        """As if no slot were skipped."""
        return 6 * _multiplies(shapes, shapes[-1])

    def listed(self, *arguments: Any) -> Problem:
        arrays, options = arrays_of(*arguments[:_COUNT]), options_for(*arguments[_COUNT:])
        return problem_of(parse, arrays, options, NAMES)

    def differentiated(self, *arguments: Any, **mode: bool) -> Any:
        return _apply(mode, *arguments)


class _Forward(_Layer):
    """Its second result is `[T*k,2I]`: the slots sorted by expert, and the gate's sums first."""

    schema = f"moe_forward({_TENSORS}, {_OPTIONS}, {MODE}) -> (Tensor, Tensor)"

    def launch(self, *arguments: Any, **mode: bool) -> Any:
        kept = self._preactivation(*arguments)
        arrays = arrays_of(*arguments[:_COUNT], preactivation=kept)  # type: ignore[misc]
        return OPERATION.run(arrays, options_for(*arguments[_COUNT:], **mode)), kept

    def reference(self, *arguments: Any) -> Any:
        self.listed(*arguments)
        out, gate, up = expert_layer(*arguments)
        return out.contiguous(), torch.cat([gate, up], 1)

    differentiated = Twin.differentiated

    def unwritten(self, *arguments: Any) -> Any:
        return super().unwritten(*arguments), self._preactivation(*arguments)

    def _preactivation(self, *arguments: Any) -> Tensor:
        x, gate_up, _, expert_ids = arguments[:4]
        return x.new_empty((expert_ids.numel(), *_sides(gate_up.shape, arguments[-2])[:1]))


class _Backward(Twin):
    """It returns x's gradient, and then those of the other tensors that are `wanted`."""

    schema = (
        f"moe_backward({_TENSORS}, Tensor preactivation, Tensor grad, {_OPTIONS}, bool[] wanted, "
        f"{MODE}) -> Tensor[]"
    )
    autocasts = ()

    def launch(self, *arguments: Any, **mode: bool) -> list[Tensor]:
        tensors, (kept, grad, *options, wanted) = arguments[:_COUNT], arguments[_COUNT:]
        new = torch.empty_like if tensors[0].numel() else torch.zeros_like
        pairs = compress(zip(_GRADIENTS, tensors, strict=True), wanted)
        others = {name: new(tensor) for name, tensor in pairs if name}
        forward = arrays_of(*tensors, preactivation=kept)  # type: ignore[misc]
        grad_x = moe_backward(forward, options_for(*options, **mode), grad, **others)
        return [grad_x, *others.values()]

    def reference(self, *arguments: Any) -> list[Tensor]:
        """It runs the layer again under autograd, so it can be differentiated in its turn."""
        tensors, (_, grad, *options, wanted) = arguments[:_COUNT], arguments[_COUNT:]
        results, is_recorded = self.unwritten(*arguments), torch.is_grad_enabled()

        def alias(x: Tensor) -> Tensor:
            """Or x's gradient would include the part that reaches it through the router."""
            return x.view_as(x) if is_recorded and x.requires_grad else x.detach().requires_grad_()

        with (  # an op's own code runs with autograd switched off
            _SetExcludeDispatchKeyGuard(DispatchKey.AutogradFunctionality, False),
            _SetExcludeDispatchKeyGuard(DispatchKey.ADInplaceOrView, False),
            torch.enable_grad(),
        ):
            inputs = [alias(x) if own else x for x, own in zip(tensors, wanted, strict=True)]
            out = expert_layer(*inputs, *options)[0]
            targets = list(compress(inputs, wanted))
            gradients = torch.autograd.grad(out, targets, grad, create_graph=is_recorded)
        return [result.copy_(own) for result, own in zip(results, gradients, strict=True)]

    def unwritten(self, *arguments: Any) -> list[Tensor]:
        x, *others = compress(arguments[:_COUNT], arguments[-1])
        return [x.new_empty(x.shape), *map(torch.empty_like, others)]

    def flops(self, *shapes: Any, out_shape: Any) -> int:
        _, of_gate_up, of_down, *_ = shapes[-1]
        return (6 + 4 * of_gate_up + 2 * of_down) * _multiplies(shapes, shapes[-2])

    def listed(self, *arguments: Any) -> str:
        return "backward of an expert layer"


class GemmStaircaseExperts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mode: dict[str, bool], *arguments: Any) -> Tensor:
        out, preactivation = FORWARD(*arguments, **mode)
        ctx.save_for_backward(*arguments[:_COUNT], preactivation)
        ctx.options, ctx.mode = arguments[_COUNT:], mode
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needs = ctx.needs_input_grad[1:]
        # Several launches read `grad`, and each would make its own copy of an expanded one.
        arguments = *ctx.saved_tensors, grad.contiguous(), *ctx.options, [True, *needs[1:_COUNT]]
        grad_x, *others = BACKWARD(*arguments, **ctx.mode)
        of_others = (others.pop(0) if own else None for own in needs[1:])
        return None, grad_x if needs[0] else None, *of_others


_apply = applier(GemmStaircaseExperts)
LAYER, FORWARD, BACKWARD = _Layer(), _Forward(), _Backward()
