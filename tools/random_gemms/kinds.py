"""Every kind of GEMM. Each draws the same types, layouts and epilogue at whatever sizes it gets."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any, NamedTuple

from harness.spec import BlockScales, Problem, RowGroups, ceil_div
from harness.spec.arithmetic import round_up
from harness.spec.aspects.aspect import Grouping
from harness.spec.aspects.batch import Batch
from harness.spec.aspects.block_scales import BLOCK
from harness.spec.aspects.depth_groups import DepthGroups
from harness.spec.aspects.experts import ExpertGradients, Experts
from harness.spec.aspects.packed_weights import GROUPS, INT4, MXFP4_PACKING, PackedWeights, Packing
from harness.spec.aspects.shared_input import SharedInput
from harness.spec.dtypes import BF16, E4M3, E5M2, FP16, FP32, INT32, UINT8, DType
from harness.spec.epilogue.activate import ACTIVATIONS
from harness.spec.formats import Numerics
from harness.spec.matrix import Axis, Matrix
from tools.random_gemms.dense import any_layout, random_problem

_HALVES = (FP16, BF16, BF16)


class Sizes(NamedTuple):
    m: int
    n: int
    k: int
    groups: int  # of a batch, of a ragged dimension, or of experts


class Kind(NamedTuple):
    build: Callable[[Random, Sizes], Problem]
    share: int  # of the variants
    effort: int = 1  # of its float64 reference, beside a plain product's: it is that much smaller


def _relaid(draw: Random, matrix: Matrix) -> Matrix:
    one = any_layout(draw, matrix.rows, matrix.cols, matrix.dtype)
    stride, axes = round_up(one.extent[1] // one.dtype.size, 16) + 16 * draw.randrange(2), []
    for axis in reversed(matrix.batch):
        axes.append(Axis(axis.size, stride))
        stride *= axis.size
    return one.along(*reversed(axes))


def _in_any_layout(draw: Random, problem: Problem, *names: str) -> Problem:
    return problem.replace(**{name: _relaid(draw, getattr(problem, name)) for name in names})


def _layer(draw: Random, sizes: Sizes, dtypes: tuple[DType, ...] = _HALVES) -> Problem:
    """Dense, with or without a bias and an activation."""
    dtype = draw.choice(dtypes)
    problem = Problem.dense("gemm", sizes[:3], dtype.name, draw.choice(["none", "bias"]))
    activation = draw.choice([None, None, None, *ACTIVATIONS])
    return problem.replace(activation=activation, numerics=Numerics(tf32=dtype == FP32))


def _dense(dtypes: tuple[DType, ...], draw: Random, sizes: Sizes) -> Problem:
    problem = random_problem(draw.getrandbits(48), dtypes=dtypes, shape=sizes[:3])
    return problem.replace(up=None, numerics=replace(problem.numerics, tf32=problem.dtype == FP32))


def _gated(draw: Random, sizes: Sizes) -> Problem:
    problem = Problem.dense(
        "gemm", sizes[:3], draw.choice(_HALVES).name, f"gated_{draw.choice(ACTIVATIONS)}"
    )
    return _in_any_layout(draw, problem, "a", "b", "up", "d")


def _batch_invariant(draw: Random, sizes: Sizes) -> Problem:
    problem = _in_any_layout(draw, _layer(draw, sizes, (*_HALVES, E4M3)), "b")
    return problem.replace(numerics=Numerics(batch_invariant=True))


def _batched(draw: Random, sizes: Sizes) -> Problem:
    batch = Batch(draw.choice([(sizes.groups,), (2, max(2, sizes.groups // 2))]))
    problem = _layer(draw, sizes, (*_HALVES, E4M3, FP32)).with_aspects(batch)
    problem = _in_any_layout(draw, problem, "a", "b", "d")
    if draw.random() < 0.3:  # one weight for all
        return problem.replace(b=problem.b.along(*(Axis(size, 0) for size in batch.sizes)))
    return problem


def _along_m(draw: Random, sizes: Sizes) -> Problem:
    problem = _layer(draw, sizes, (*_HALVES, E4M3, FP32)).with_aspects(RowGroups(sizes.groups))
    return _in_any_layout(draw, problem, "a", "b", "d")


def _along_k(draw: Random, sizes: Sizes) -> Problem:
    problem = Problem.gemm(*sizes[:3], draw.choice(_HALVES).name)
    problem = problem.replace(d=replace(problem.d, dtype=draw.choice([problem.dtype, FP32])))
    return _in_any_layout(draw, problem.with_aspects(DepthGroups(sizes.groups)), "a", "b")


def _any_grouping(draw: Random, sizes: Sizes) -> list[Grouping]:
    return draw.choice([[], [], [], [RowGroups(sizes.groups)]])


def _block_scaled(draw: Random, sizes: Sizes) -> Problem:
    problem = _layer(draw, sizes, (E4M3, E4M3, BF16, FP16))
    problem = problem.with_aspects(*_any_grouping(draw, sizes), BlockScales())
    if draw.random() < 0.3:
        by_row = Matrix.dense(sizes.n, ceil_div(sizes.k, BLOCK), FP32)
        stacked = by_row.stacked(*(axis.size for axis in problem.b.batch))
        problem = problem.replace(quantisation=replace(problem.quantisation, scale_b=stacked))  # type: ignore[call-arg]
    return _in_any_layout(draw, problem, "a", "d")


def _int4(draw: Random) -> Packing:
    return Packing(INT4, draw.choice(GROUPS[INT4]), has_zeros=draw.random() < 0.5)


def _mxfp4(draw: Random) -> Packing:
    return MXFP4_PACKING


def _packed(packing: Callable[[Random], Packing], draw: Random, sizes: Sizes) -> Problem:
    grouping, form = _any_grouping(draw, sizes), draw.randrange(5)
    problem = _layer(draw, sizes).with_aspects(*grouping, PackedWeights(packing(draw)))
    own = problem.quantisation
    assert isinstance(own, PackedWeights)
    if form == 0 and not grouping:  # as for an input's gradient
        stored = Matrix.dense(*own.packing.shape_of(sizes.k, sizes.n), UINT8)
        problem = problem.replace(b=stored, quantisation=replace(own, is_transposed=True))
    elif form == 1 and not grouping and own.packing.format == INT4:
        problem = problem.replace(quantisation=replace(own, order=Matrix.dense(1, sizes.k, INT32)))
    return _in_any_layout(draw, problem, "a", "d")


def _experts(draw: Random, sizes: Sizes) -> Problem:
    """K is the width of its output, so it too stays as aligned as it was drawn."""
    k, top_k = round_up(sizes.k, 16) + draw.choice([0, 0, 8, 3]), draw.choice([1, 2, 2, 4])
    problem = _layer(draw, sizes._replace(k=k)).replace(activation=draw.choice(ACTIVATIONS))
    is_gpt_oss = draw.random() < 0.3
    if is_gpt_oss:
        problem = problem.replace(activation=None, limit=7.0)
    layer = Experts(sizes.groups, min(top_k, sizes.groups), alternates=is_gpt_oss)
    return problem.with_aspects(layer)


def _packed_experts(draw: Random, sizes: Sizes) -> Problem:
    problem = _experts(draw, sizes._replace(n=round_up(sizes.n, 64)))
    return problem.with_aspects(PackedWeights(draw.choice([_int4, _mxfp4])(draw)))


def _block_scaled_experts(draw: Random, sizes: Sizes) -> Problem:
    problem = _experts(draw, sizes._replace(n=round_up(sizes.n, BLOCK)))
    return problem.with_aspects(BlockScales())


def _expert_gradients(draw: Random, sizes: Sizes) -> Problem:
    problem = _experts(draw, sizes)
    layer = problem.grouping
    assert isinstance(layer, Experts)
    gradients = ExpertGradients(
        **vars(layer), grad_out=problem.a, grad_b=problem.b, grad_bias=problem.bias,
        grad_down=layer.down, grad_down_bias=layer.down_bias,
        grad_expert_weights=layer.expert_weights,
    )  # fmt: skip
    sums = Matrix.dense(problem.m * layer.top_k, 2 * problem.n, problem.dtype)
    return problem.replace(grouping=gradients, preactivation=sums)


def _residual(draw: Random, sizes: Sizes) -> Problem:
    """Mostly with a C that the epilogue can fetch as vectors."""
    problem = _in_any_layout(draw, _layer(draw, sizes), "b")
    c = draw.choice([problem.d, problem.d.row_major_copy(), _relaid(draw, problem.d)])
    alpha = 1.0 if problem.bias else draw.choice([1.0, 0.22])
    return problem.replace(activation=None, c=c, beta=1.0, alpha=alpha)


def _saving(draw: Random, sizes: Sizes) -> Problem:
    problem = _in_any_layout(draw, _layer(draw, sizes), "b")
    if draw.random() < 0.5:
        problem = problem.replace(up=problem.b, up_bias=problem.bias)
    kept = Matrix.dense(sizes.m, problem.weights * sizes.n, problem.dtype)
    return problem.replace(activation=draw.choice(ACTIVATIONS), preactivation=kept)


def _gradient(draw: Random, sizes: Sizes) -> Problem:
    problem = _in_any_layout(draw, Problem.gemm(*sizes[:3], draw.choice(_HALVES).name), "b")
    terms: dict[str, Any] = {"sums": problem.d}
    if draw.random() < 0.5:  # each is half of what the forward pass saved
        half = Matrix.strided(sizes.m, sizes.n, problem.dtype, 2 * sizes.n)
        second = replace(half, offset=sizes.n * problem.dtype.size % 256)
        terms = {"sums": half, "up_sums": second, "grad_up": problem.d}
    return problem.replace(**terms, forward_activation=draw.choice(ACTIVATIONS))


def _shared_input(draw: Random, sizes: Sizes) -> Problem:
    """The products must be aligned alike, so their widths differ by multiples of 16."""
    m, n, k = sizes.m, sizes.n, round_up(sizes.k, 8)
    dtype, epilogue = draw.choice(_HALVES).name, draw.choice(["none", "bias"])
    widths = (n, n % 16 + round_up(n // 3 + 1, 16), n + 16 * (sizes.groups - 2))
    first, *others = (Problem.dense("gemm", (m, own, k), dtype, epilogue) for own in widths)
    matrices: list[Any] = [x for p in others[: draw.choice([1, 2])] for x in (p.b, p.d, p.bias)]
    return first.replace(grouping=SharedInput(*matrices))


KINDS = {
    "fp16": Kind(partial(_dense, (FP16,)), 3),
    "bf16": Kind(partial(_dense, (BF16,)), 4),
    "tf32": Kind(partial(_dense, (FP32,)), 2, effort=2),
    "fp8": Kind(partial(_dense, (E4M3, E4M3, E5M2)), 3),
    "gated": Kind(_gated, 2, effort=2),
    "batch-invariant": Kind(_batch_invariant, 1),
    "batched": Kind(_batched, 2, effort=4),
    "grouped along M": Kind(_along_m, 2, effort=2),
    "grouped along K": Kind(_along_k, 2, effort=2),
    "block-scaled": Kind(_block_scaled, 3, effort=2),
    "int4": Kind(partial(_packed, _int4), 2, effort=3),
    "MXFP4": Kind(partial(_packed, _mxfp4), 2, effort=3),
    "moe": Kind(_experts, 1, effort=8),
    "moe, 4-bit": Kind(_packed_experts, 1, effort=12),
    "moe, block-scaled": Kind(_block_scaled_experts, 1),
    "moe, backward": Kind(_expert_gradients, 1, effort=16),
    "residual": Kind(_residual, 2),
    "saved pre-activation": Kind(_saving, 2, effort=2),
    "activation gradient": Kind(_gradient, 2, effort=4),
    "shared input": Kind(_shared_input, 2, effort=2),
}
