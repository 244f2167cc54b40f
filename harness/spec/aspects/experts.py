"""A whole mixture-of-experts layer, and its backward pass."""

from dataclasses import dataclass, replace
from typing import Any, Self

from harness.spec.aspects.aspect import Grouping, Operands
from harness.spec.aspects.routing import routed
from harness.spec.dtypes import FP32, INT32
from harness.spec.epilogue.operation import Given
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix
from harness.spec.operands import BIAS, A, B, D, Operand


@dataclass(frozen=True)
class Experts(Grouping):
    """M is the tokens, N the intermediate size and K the hidden size, so A and D are `[M,K]`.

    B is a batch of `[2N,K]`, and the epilogue's bias a batch of `[1,2N]`: the gate's rows and then
    the up's, or each in turn. The epilogue's activation is the gate's. Row t of D is the sum over
    the token's slots j, in order, of `expert_weights[t,j]` times the output of expert
    `expert_ids[t,j]`. An id that is negative, or `count` or more, adds nothing.

    The gated activations and each expert's output are rounded to A's type on the way.
    """

    count: int
    top_k: int
    down: Matrix | None = None  # a batch of `[K,N]`
    down_bias: Matrix | None = None  # a batch of `[1,K]`
    expert_ids: Matrix | None = None  # `[M,top_k]`, int32 or int64
    expert_weights: Matrix | None = None  # the same shape, in fp32 or A's type
    alternates: bool = False  # the gate's and the up's rows are interleaved

    def __post_init__(self) -> None:
        if self.count < 1:
            raise InputError("an expert layer needs at least one expert")

    def __str__(self) -> str:
        return f"through {self.top_k} of {self.count} {'interleaved ' * self.alternates}experts"

    @property
    def products(self) -> int:
        return 3 * self.top_k

    def fitted(self, operands: Operands) -> tuple[Self, Operands]:
        if not 1 <= self.top_k <= self.count:
            raise InputError(f"`top_k` is {self.top_k}: with {self.count} experts, 1 to that many")
        a, n, bias = operands[A], operands[B].rows, operands.get(BIAS)

        def stack(rows: int, cols: int) -> Matrix:
            return Matrix.dense(rows, cols, a.dtype).stacked(self.count)

        own = replace(
            self,
            down=stack(a.cols, n),
            down_bias=bias and stack(1, a.cols),
            expert_ids=Matrix.dense(a.rows, self.top_k, INT32),
            expert_weights=Matrix.dense(a.rows, self.top_k, FP32),
        )
        return own, {B: stack(2 * n, a.cols), D: a} | ({BIAS: stack(1, 2 * n)} if bias else {})

    def drawn(self, operands: Operands, random: Any, for_timing: bool) -> Given:
        """To check, expert 0 has no token, and some slots are skipped."""
        ids = routed(operands[A].rows, self.count, self.top_k, random)
        if not for_timing and self.count > 1:
            ids[ids == 0] = self.count
        return {Operand.EXPERT_IDS: ids}


@dataclass(frozen=True)
class ExpertGradients(Experts):
    """D is A's gradient, and PREACTIVATION an input. A gradient that is None is not computed."""

    grad_out: Matrix | None = None
    grad_b: Matrix | None = None
    grad_bias: Matrix | None = None
    grad_down: Matrix | None = None
    grad_down_bias: Matrix | None = None
    grad_expert_weights: Matrix | None = None

    def __str__(self) -> str:
        return f"back {super().__str__()}"

    @property
    def products(self) -> int:
        return (3 + 2 * bool(self.grad_b) + bool(self.grad_down)) * self.top_k
