"""4-bit weights, in the layout that `harness.pack` makes and the production kernels read.

A weight `[N,K]` is cut into blocks of 64 rows by 128 of K, padded with codes and scales of 0. As an
array of bytes it is `[ceil(N/64), ceil(K/128) * block_bytes]`. A block holds, in this order:

- its codes, 64 bytes a row, as `codes_in` of int4_weights.py reads them from little-endian words;
- its scales, `[64, 128/group]`;
- its zeros, as many bytes, if it has any.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from harness.spec.arithmetic import ceil_div
from harness.spec.aspects.aspect import Operands, Quantisation
from harness.spec.aspects.int4_weights import ZERO, codes_in
from harness.spec.dtypes import BF16, FP16, UINT8, DType, numpy_dtype_named
from harness.spec.epilogue.operation import Given, Values
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix
from harness.spec.operands import A, B, Operand

LAYOUT_VERSION = 1
ROWS, DEPTH = 64, 128
CODE_BYTES = ROWS * DEPTH // 2
INT4, MXFP4 = "int4", "mxfp4"
GROUPS = {INT4: (32, 64, 128), MXFP4: (32,)}
MXFP4_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6)
MXFP4_BIAS = 127
WEIGHTS = (B, Operand.DOWN)


class Packing(NamedTuple):
    format: str = INT4
    group: int = 128
    scale_dtype: DType = BF16  # fp16, bf16 or fp32; for MXFP4, a byte
    has_zeros: bool = False

    @property
    def scales_a_block(self) -> int:
        return ROWS * DEPTH // self.group

    @property
    def block_bytes(self) -> int:
        return CODE_BYTES + self.scales_a_block * (self.scale_dtype.size + self.has_zeros)

    def shape_of(self, n: int, k: int) -> tuple[int, int]:
        """Of the bytes."""
        return ceil_div(n, ROWS), ceil_div(k, DEPTH) * self.block_bytes

    def __str__(self) -> str:
        if self.format == MXFP4:
            return "MXFP4 weights"
        return f"int4 weights in groups of {self.group}" + ", with zeros" * self.has_zeros


MXFP4_PACKING = Packing(MXFP4, 32, UINT8)


@dataclass(frozen=True)
class PackedWeights(Quantisation):
    """B, and an expert layer's DOWN, are bytes. A scale is rounded to A's type, and then so is
    its product with a code's value."""

    packing: Packing = Packing()  # noqa: RUF009 - it is immutable
    order: Matrix | None = None
    is_transposed: bool = False  # the bytes are those of a `[K,N]`, as for an input's gradient
    # A gated product's two weights lie in one array, which is both B and UP: the second's start.
    up_row: int = field(default=0, kw_only=True)

    def __str__(self) -> str:
        return f"with {'transposed ' * self.is_transposed}{self.packing}"

    def fitted(self, operands: Operands) -> tuple[Self, Operands]:
        if (dtype := operands[A].dtype) not in (FP16, BF16):
            raise InputError(f"4-bit weights do not multiply {dtype}: use fp16 or bf16")
        packing = self.packing
        if packing.format == INT4:
            packing = packing._replace(scale_dtype=dtype)

        def packed(weight: Matrix) -> Matrix:
            one = Matrix.dense(*packing.shape_of(weight.rows, weight.cols), UINT8)
            return one.stacked(*(axis.size for axis in weight.batch))

        changed = {operand: packed(m) for operand, m in operands.items() if operand in WEIGHTS}
        return replace(self, packing=packing), changed

    def numbers(self, operand: Operand, given: Given, rows: int, depth: int) -> Values:
        if operand not in WEIGHTS:
            return super().numbers(operand, given, rows, depth)
        shape = (depth, rows) if self.is_transposed else (rows, depth)
        weight = _decoded(given[operand], self.packing, given[A].dtype)[..., : shape[0], : shape[1]]
        if self.order:
            weight = weight[..., given[Operand.ORDER][0].argsort()]
        return weight.swapaxes(-1, -2) if self.is_transposed else weight

    def drawn(self, operands: Operands, random: Any, for_timing: bool) -> Given:
        """Any codes and zeros. int4's scales have either sign, and more bits than bf16 keeps."""
        drawn = {o: _drawn(m, self.packing, random) for o, m in operands.items() if o in WEIGHTS}
        if self.order:
            drawn[Operand.ORDER] = random.permutation(self.order.cols)[None]
        return drawn


def _parts(data: Values, packing: Packing) -> tuple[Values, Values, Values]:
    """Views of each block's codes, scales and zeros, as bytes."""
    blocks = data.reshape(*data.shape[:-1], -1, packing.block_bytes)
    end = CODE_BYTES + packing.scales_a_block * packing.scale_dtype.size
    return blocks[..., :CODE_BYTES], blocks[..., CODE_BYTES:end], blocks[..., end:]


def _decoded(data: Values, packing: Packing, activations: Any) -> Values:
    """With its padding."""
    import numpy as np  # which a plan does not need

    def whole(of_blocks: Values) -> Values:
        *batch, strips, steps, length = of_blocks.shape
        by_row = of_blocks.reshape(*batch, strips, steps, ROWS, length // ROWS).swapaxes(-3, -2)
        return np.ascontiguousarray(by_row).reshape(*batch, strips * ROWS, -1)

    words, scales, zeros = _parts(data, packing)
    words = whole(words).view("<u4")
    codes = codes_in(words.reshape(-1, words.shape[-1]).astype(int)).reshape(*words.shape[:-1], -1)
    scales = whole(scales).view(numpy_dtype_named(packing.scale_dtype.numpy_name)).astype(float)
    if packing.format == MXFP4:
        values, scales = np.array(MXFP4_VALUES)[codes], 2 ** (scales - MXFP4_BIAS)
    else:
        values = codes - (whole(zeros).repeat(packing.group, -1) if packing.has_zeros else ZERO)
    scales = scales.astype(activations).astype(float).repeat(packing.group, -1)
    return (values * scales).astype(activations).astype(float)


def _drawn(weight: Matrix, packing: Packing, random: Any) -> Values:
    shape = [size if stride else 1 for size, stride in weight.batch] + [weight.rows, weight.cols]
    data = random.integers(256, size=shape, dtype="uint8")
    _, scales, zeros = _parts(data, packing)
    exponents = random.integers(-3, 0, (*scales.shape[:-1], packing.scales_a_block))
    if packing.format == MXFP4:
        scales[...] = exponents + MXFP4_BIAS
    else:
        values = 2.0**exponents * random.choice((-1, 1), exponents.shape)
        values *= random.uniform(0.75, 1.5, exponents.shape)
        scales[...] = values.astype(numpy_dtype_named(packing.scale_dtype.numpy_name)).view("uint8")
    zeros &= 15
    return data
