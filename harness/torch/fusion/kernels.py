"""The fused kernels, as ops with no derivative. Each weight is its layer's `[N,K]`."""

from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from harness.ops import fused
from harness.ops.arrays.pytorch import allocator
from harness.ops.operation import Operation
from harness.ops.request import Options
from harness.ops.select.tuned import stand_in
from harness.spec import BIAS, Problem
from harness.spec.operands import Operand
from harness.torch.eager import DTYPES, aten_product
from harness.torch.fusion import unfused
from harness.torch.problems import problem_of
from harness.torch.twins.twin import MODE, Twin

Call = tuple[tuple[Any, ...], Options]  # as the launcher takes it

_FIRST_HALF = "Tensor x, Tensor weight, Tensor? bias, Tensor? up, Tensor? up_bias"
_BEFORE_SUMS, _BEFORE_B2 = (None,) * (Operand.SUMS - 2), (None,) * (Operand.B2 - BIAS - 1)


@lru_cache(256)
def options_for(
    activation: str | None, alpha: float, adds: bool, batch_invariant: bool, out_dtype: Any = None
) -> Options:
    factors: dict[str, Any] = {"alpha": alpha, "beta": float(adds)}
    return Options(activation, out_dtype=out_dtype, batch_invariant=batch_invariant, **factors)


def _new(x: Tensor, columns: int) -> Tensor:
    return x.new_empty((*x.shape[:-1], columns))


@lru_cache(1024)
def _allocator(like: tuple[Any, ...], columns: int) -> Callable[[], Tensor]:
    """As `_new`, in a third of the time."""
    shape, dtype, gpu = like
    return allocator((*shape[:-1], columns), dtype, gpu)


class Fused(Twin):
    dtypes, autocasts = DTYPES, ()
    operation: Operation
    parse: Any  # these two are plain functions, so they are taken from the class
    unfused: Any

    @abstractmethod
    def call(self, *arguments: Any, batch_invariant: bool = False) -> Call:
        """With every output but the first, which the launcher allocates."""

    def problem(self, *arguments: Any, batch_invariant: bool = False) -> Problem:
        return problem_of(type(self).parse, *self.call(*arguments, batch_invariant=batch_invariant))

    def reference(self, *arguments: Any) -> Any:
        return type(self).unfused(aten_product, *arguments)

    def listed(self, *arguments: Any) -> Problem | str:
        problem = self.problem(*arguments)
        return "gated, with a bias" if problem.up_bias else stand_in(problem)


class _Linear(Fused):
    """`residual + factor * activation(x @ weight.T + bias) * (x @ up.T + up_bias)`. A residual goes
    with no activation, and a factor with a residual and no bias."""

    schema = (
        f"fused_linear({_FIRST_HALF}, Tensor? residual, str? activation, float factor, {MODE}) "
        "-> Tensor"
    )
    operation, parse, unfused = fused.FORWARD, fused.parse_forward, unfused.linear

    def call(self, *arguments: Any, batch_invariant: bool = False, out: Any = None) -> Call:
        x, weight, bias, up, up_bias, residual, activation, factor = arguments
        arrays = x, weight, out, residual, bias, None, None, up, None, None, up_bias
        return arrays, options_for(activation, factor, residual is not None, batch_invariant)

    def launch(self, *arguments: Any, **mode: Any) -> Tensor:
        return self.operation.run(*self.call(*arguments, **mode))

    def repeat(
        self, x: Any, weight: Tensor, bias: Any, up: Any, up_bias: Any, residual: Any,
        activation: str | None, factor: float, batch_invariant: bool,
    ) -> Tensor | None:  # fmt: skip
        """None unless the launcher remembers such a call."""
        arrays = x, weight, None, residual, bias, None, None, up, None, None, up_bias
        options = options_for(activation, factor, residual is not None, batch_invariant)
        return self.operation.repeat(arrays, options)

    def unwritten(self, *arguments: Any) -> Any:
        return _new(arguments[0], arguments[1].shape[0])

    def flops(self, *shapes: Any, out_shape: Any) -> int:
        return 2 * shapes[0].numel() * shapes[1][0] * (1 if shapes[3] is None else 2)


class _Saving(_Linear):
    """Its second result is what the activation was applied to, with any up sums beside that."""

    schema = f"fused_linear_saving({_FIRST_HALF}, str activation, {MODE}) -> (Tensor, Tensor)"
    unfused: Any = unfused.saving

    def call(self, *arguments: Any, batch_invariant: bool = False, out: Any = None) -> Call:
        arrays, options = super().call(
            *arguments[:5], None, arguments[5], 1.0, batch_invariant=batch_invariant
        )
        return (*arrays, None, self._sums(*arguments)), options

    def launch(self, *arguments: Any, **mode: Any) -> Any:
        arrays, options = self.call(*arguments, **mode)
        return self.operation.run(arrays, options), arrays[-1]

    def unwritten(self, *arguments: Any) -> Any:
        return super().unwritten(*arguments), self._sums(*arguments)

    def _sums(self, x: Tensor, weight: Tensor, bias: Any, up: Any, *_: Any) -> Tensor:
        return _new(x, weight.shape[0] * (1 if up is None else 2))


class _Gradient(Fused):
    """`grad @ weight` is the gradient of an activation's output. It gives those of its sums."""

    schema = (
        "activation_gradient(Tensor grad, Tensor weight, Tensor sums, Tensor? up_sums, "
        f"str activation, {MODE}) -> Tensor[]"
    )
    operation, parse, unfused = fused.GRADIENT, fused.parse_gradient, unfused.gradient

    def call(self, *arguments: Any, batch_invariant: bool = False) -> Call:
        grad, weight, sums, up_sums, activation = arguments
        grad_up = None if up_sums is None else _new(grad, weight.shape[1])
        arrays = grad, weight, *_BEFORE_SUMS, sums, up_sums, grad_up
        return arrays, options_for(activation, 1.0, False, batch_invariant)

    def launch(self, *arguments: Any, **mode: Any) -> list[Tensor]:
        arrays, options = self.call(*arguments, **mode)
        first = self.operation.run(arrays, options)
        return [first] if arrays[-1] is None else [first, arrays[-1]]

    def unwritten(self, *arguments: Any) -> list[Tensor]:
        return [_new(arguments[0], x.shape[-1]) for x in arguments[2:4] if x is not None]

    def flops(self, *shapes: Any, out_shape: Any) -> int:
        return 2 * shapes[0].numel() * shapes[1][1]


class _Shared(Fused):
    schema = (
        "shared_input(Tensor x, Tensor weight, Tensor? bias, Tensor weight2, Tensor? bias2, "
        f"Tensor? weight3, Tensor? bias3, {MODE}) -> Tensor[]"
    )
    operation, parse, unfused = fused.SHARED, fused.parse_shared, unfused.shared

    def call(self, *arguments: Any, batch_invariant: bool = False) -> Call:
        x, weight, bias, weight2, bias2, weight3, bias3 = arguments
        leading = x.shape[:-1]
        second = x.new_empty((*leading, weight2.shape[0]))
        third = None if weight3 is None else x.new_empty((*leading, weight3.shape[0]))
        arrays = (
            x,
            weight,
            None,
            None,
            bias,
            *_BEFORE_B2,
            weight2,
            second,
            bias2,
            weight3,
            third,
            bias3,
        )
        return arrays, options_for(None, 1.0, False, batch_invariant)

    def launch(self, *arguments: Any, **mode: Any) -> list[Tensor]:
        arrays, options = self.call(*arguments, **mode)
        first, second, third = self.operation.run(arrays, options), arrays[-5], arrays[-2]
        return [first, second] if third is None else [first, second, third]

    def repeat(self, x: Tensor, layers: list[Any], batch_invariant: bool) -> tuple[Any, ...]:
        """Empty unless the launcher remembers such a call."""
        if not (self.operation.remembers and x.layout is torch.strided and x.is_cuda):
            return ()
        weight, bias, weight2, bias2, weight3, bias3 = layers
        like = x.shape, x.dtype, x.get_device()
        second = _allocator(like, weight2.shape[0])()
        third = None if weight3 is None else _allocator(like, weight3.shape[0])()
        others = weight2, second, bias2, weight3, third, bias3
        options = options_for(None, 1.0, False, batch_invariant)
        first = self.operation.repeat((x, weight, None, None, bias, *_BEFORE_B2, *others), options)
        return () if first is None else (first, second) if third is None else (first, second, third)

    def unwritten(self, *arguments: Any) -> list[Tensor]:
        return [_new(arguments[0], x.shape[0]) for x in arguments[1::2] if x is not None]

    def flops(self, *shapes: Any, out_shape: Any) -> int:
        return 2 * shapes[0].numel() * sum(shape[-1] for shape in out_shape)

    def listed(self, *arguments: Any) -> str:
        return "that share an input, and so a launch"


LINEAR, SAVING, GRADIENT, SHARED = _Linear(), _Saving(), _Gradient(), _Shared()
