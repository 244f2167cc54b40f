"""One matrix, to and from the blocks that spec/aspects/packed_weights.py describes."""

from harness.ops.packing import namespace as xp
from harness.ops.packing.namespace import Array
from harness.spec.aspects.int4_weights import ZERO
from harness.spec.aspects.packed_weights import (
    CODE_BYTES,
    DEPTH,
    MXFP4,
    MXFP4_VALUES,
    ROWS,
    Packing,
)

# With j = 2i + h, the code for k = 32w + 16i + 8h + 2t + e is nibble h of byte 16t + 4w + 2e + i
# of its row. These are the axes of (strip, row, step, w, i, t, e) in their stored order.
_STORED = 0, 2, 1, 5, 3, 6, 4
_FP32_MANTISSA_BITS = 23


def encode(data: Array, packing: Packing, codes: Array, scales: Array, zeros: Array) -> None:
    """Fills `data`. `scales` and `zeros` have a column for each of the packing's groups."""
    strips, steps = data.shape[0], data.shape[1] // packing.block_bytes
    of_codes, of_scales, of_zeros = _parts(data, packing)

    def padded(x: Array, width: int) -> Array:
        if tuple(x.shape) == (shape := (strips * ROWS, steps * width)):
            return x
        whole = xp.zeros(x, shape, "uint8")
        whole[: x.shape[0], : x.shape[1]] = x
        return whole

    cut = padded(codes, DEPTH).reshape(strips, ROWS, steps, 4, 2, 2, 4, 2)
    pairs = cut[..., 0, :, :] | cut[..., 1, :, :] << 4
    of_codes[...] = xp.permuted(pairs, *_STORED).reshape(of_codes.shape)
    for part, values in ((of_scales, scales), (of_zeros, zeros)):
        if width := part.shape[-1] // ROWS:
            cut = padded(xp.reinterpreted(values, "uint8"), width).reshape(strips, ROWS, steps, -1)
            part[...] = cut.swapaxes(1, 2).reshape(part.shape)


def decode(data: Array, packing: Packing, dtype: str) -> Array:
    """With its padding. It rounds where the kernels do: the scale, and then the product."""
    strips, steps = data.shape[0], data.shape[1] // packing.block_bytes
    of_codes, of_scales, of_zeros = _parts(data, packing)

    def by_group(part: Array, dtype: str) -> Array:
        rows = part.reshape(strips, steps, ROWS, -1).swapaxes(1, 2).reshape(strips * ROWS, -1)
        return xp.reinterpreted(rows, dtype)[..., None]

    stored = xp.nibbles(of_codes).reshape(strips, steps, ROWS, 4, 4, 2, 2, 2)
    codes = xp.permuted(stored, 0, 2, 1, 4, 6, 7, 3, 5).reshape(strips * ROWS, -1, packing.group)
    scales = by_group(of_scales, packing.scale_dtype.numpy_name)
    if packing.format == MXFP4:
        values = xp.listed(data, MXFP4_VALUES, dtype)[xp.cast(codes, "int32")]
        scales = xp.reinterpreted(xp.cast(scales, "int32") << _FP32_MANTISSA_BITS, "float32")
    else:
        zeros = xp.cast(by_group(of_zeros, "uint8"), "int8") if packing.has_zeros else ZERO
        values = xp.cast(xp.cast(codes, "int8") - zeros, dtype)
    return (values * xp.cast(scales, dtype)).reshape(strips * ROWS, -1)


def _parts(data: Array, packing: Packing) -> tuple[Array, Array, Array]:
    """Views of each block's codes, scales and zeros."""
    blocks = data.reshape(data.shape[0], -1, packing.block_bytes)
    end = CODE_BYTES + packing.scales_a_block * packing.scale_dtype.size
    return blocks[..., :CODE_BYTES], blocks[..., CODE_BYTES:end], blocks[..., end:]
