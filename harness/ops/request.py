"""What a call of a public function asks for."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from harness.spec.dtypes import DType
from harness.spec.operands import Operand
from harness.spec.problem import Problem


class Options(NamedTuple):
    """The arguments that are not arrays. The launcher reads them in this order."""

    activation: str | None = None
    backend: str = "auto"
    fast_accum: bool = False
    out_dtype: Any = None
    alpha: float = 1.0
    beta: float = 0.0
    interleaved: bool = False
    limit: float | None = None
    precision: str | None = None
    batch_invariant: bool | None = None
    packing: str | None = None  # the `description` of a B that is a `PackedWeight`
    down_packing: str | None = None

    def packed(self, packing: str, down_packing: str | None = None) -> "Options":
        """As `_replace`, which Dynamo cannot trace."""
        return Options(*self[:_PACKING], packing, down_packing)  # type: ignore[call-arg, arg-type]

    @property
    def kind(self) -> tuple[object, ...]:
        """All that a plan depends on. The factors are arguments of its launches."""
        for name, factor in (("alpha", self.alpha), ("beta", self.beta)):
            if not isinstance(factor, Real):
                raise TypeError(f"`{name}` is of type {type(factor).__name__}: it must be a number")
        return *self[:4], *self[6:], self.alpha == 0, self.alpha == 1, self.beta == 0


_PACKING = Options._fields.index("packing")


@dataclass(frozen=True)
class Request:
    """A call whose arguments have been checked."""

    problem: Problem
    out_shape: tuple[int, ...]
    out_dtype: DType | None = None  # None is the first argument's
    in_place: Operand | None = None  # the input that may be the very same array as the output
    backend: str = "auto"
