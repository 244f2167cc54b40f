"""How each kind of checkpoint stores a 4-bit layer. Nibble 0 is the lowest."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from harness.ops.packing import namespace as xp
from harness.ops.packing.namespace import Array
from harness.ops.packing.pack import SCALE_TYPES
from harness.spec import ceil_div
from harness.spec.aspects.int4_weights import ZERO
from harness.spec.aspects.packed_weights import INT4, MXFP4
from harness.spec.errors import InputError

_A_WORD = 8  # codes
_ONE_IN_EACH_NIBBLE = 0x11111111


class Layer(NamedTuple):
    """A matrix, or a stack of them, with its codes still as the checkpoint has them."""

    words: Array
    codes_in: Callable[[Array], Array]  # from one matrix's words, `[N,K]` and perhaps padding
    k: int
    scales: Array  # `[...,N,groups]`
    zeros: Array = None
    g_idx: Array = None
    format: str = INT4


class Tensors:
    """One layer's, checked as they are read. The first to be read holds the codes."""

    def __init__(self, checkpoint: Mapping[str, Array], prefix: str, format: str) -> None:
        self._checkpoint, self.prefix, self._format = checkpoint, prefix, format
        self._codes: Array = None

    def get(self, name: str) -> Array:
        return self._checkpoint.get(self.prefix + name)

    def read(self, name: str, *dtypes: str, ranks: tuple[int, ...] = (2,)) -> Array:
        key = self.prefix + name
        if (x := self.get(name)) is None:
            near = [other for other in self._checkpoint if other.startswith(self.prefix[:-1])]
            raise InputError(
                f"there is no `{key}`, which format {self._format!r} needs"
                + f". There is {', '.join(near[:6])}" * bool(near)
            )
        x = xp.checked(key, x, dtypes, self._codes)
        if x.ndim not in ranks or 0 in x.shape:
            raise InputError(
                f"`{key}` has shape {tuple(x.shape)}: it must have "
                f"{' or '.join(map(str, ranks))} dimensions, and not be empty"
            )
        self._codes = x if self._codes is None else self._codes
        return x

    def require(self, name: str, *shape: int) -> None:
        if (own := tuple(self.get(name).shape)) != shape:
            raise InputError(
                f"`{self.prefix}{name}` has shape {own}: beside the layer's other tensors it must "
                f"be {shape}. Is this a 4-bit checkpoint in format {self._format!r}?"
            )


def _down_columns(words: Array) -> Array:
    return xp.nibbles(words.swapaxes(-1, -2))


def _gptq(zeros_in: Callable[[Array], Array], tensors: Tensors) -> Layer:
    words, scales = tensors.read("qweight", "int32"), tensors.read("scales", *SCALE_TYPES[INT4])
    zeros, g_idx, (groups, n) = tensors.read("qzeros", "int32"), tensors.get("g_idx"), scales.shape
    if g_idx is not None and 0 in g_idx.shape:  # how some writers say that there is none
        g_idx = None
    k = len(words) * _A_WORD if g_idx is None else g_idx.shape[-1]
    tensors.require("qweight", ceil_div(k, _A_WORD), n)
    tensors.require("qzeros", groups, ceil_div(n, _A_WORD))
    return Layer(words, _down_columns, k, scales.T, zeros_in(zeros)[:, :n].T, g_idx)


def _each_plus_one(words: Array) -> Array:
    stored = xp.nibbles(words)
    if int(stored.reshape(-1, _A_WORD)[:, :-1].max()) == 15:
        warnings.warn(
            "this layer has zero points of 0, which GPTQ's writers store differently. If "
            'GPTQModel wrote it, load it with format="gptqmodel"',
            stacklevel=1,
        )
    return (stored + 1) & 15


def _word_plus_ones(words: Array) -> Array:
    """GPTQModel subtracts from the whole word, so a zero point of 0 borrows from the next."""
    return xp.nibbles(words + _ONE_IN_EACH_NIBBLE)


def _awq_columns(words: Array) -> Array:
    """A word holds columns 0, 2, 4, 6, 1, 3, 5 and 7."""
    by_parity = xp.nibbles(words).reshape(len(words), -1, 2, _A_WORD // 2)
    return by_parity.swapaxes(2, 3).reshape(len(words), -1).T


def _awq(tensors: Tensors) -> Layer:
    words, scales = tensors.read("qweight", "int32"), tensors.read("scales", *SCALE_TYPES[INT4])
    zeros, (k, width) = tensors.read("qzeros", "int32"), words.shape
    tensors.require("scales", len(scales), width * _A_WORD)
    tensors.require("qzeros", len(scales), width)
    return Layer(words, _awq_columns, k, scales.T, _awq_columns(zeros))


def _compressed_tensors(tensors: Tensors) -> Layer:
    """Its values and zero points are signed, and each is packed with 8 added."""
    words = tensors.read("weight_packed", "int32", ranks=(2, 3))
    scales = tensors.read("weight_scale", *SCALE_TYPES[INT4], ranks=(words.ndim,))
    *experts, n, width = words.shape
    shape = tensors.get("weight_shape")
    k = width * _A_WORD if shape is None else int(shape[-1])
    tensors.require("weight_packed", *experts, n, ceil_div(k, _A_WORD))
    tensors.require("weight_scale", *experts, n, scales.shape[-1])
    zeros, g_idx = tensors.get("weight_zero_point"), tensors.get("weight_g_idx")
    if zeros is not None:
        zeros = tensors.read("weight_zero_point", "int32", "int8", ranks=(words.ndim,))
        is_packed = xp.dtype_name(zeros) == "int32"
        height = ceil_div(n, _A_WORD) if is_packed else n
        tensors.require("weight_zero_point", *experts, height, scales.shape[-1])
        zeros = _down_columns(zeros)[..., :n].swapaxes(-1, -2) if is_packed else zeros + ZERO
        zeros = xp.cast(zeros, "uint8")
    if g_idx is not None and int(g_idx.max()) == -1:  # its value until a permutation is chosen
        g_idx = None
    return Layer(words, xp.nibbles, k, scales, zeros, g_idx)


def _gpt_oss(tensors: Tensors) -> Layer:
    blocks = tensors.read("blocks", "uint8", ranks=(3, 4))
    scales = tensors.read("scales", *SCALE_TYPES[MXFP4], ranks=(blocks.ndim - 1,))
    tensors.require("blocks", *scales.shape, 16)

    def codes_in(of_matrix: Array) -> Array:
        return xp.nibbles(of_matrix).reshape(len(of_matrix), -1)

    return Layer(blocks, codes_in, 32 * scales.shape[-1], scales, format=MXFP4)


# Each format's reader, and what stands between a layer's name and those of its tensors.
READERS: dict[str, tuple[Callable[[Tensors], Layer], str]] = {
    "gptq": (partial(_gptq, _each_plus_one), "."),
    "gptqmodel": (partial(_gptq, _word_plus_ones), "."),
    "gptq_v2": (partial(_gptq, xp.nibbles), "."),
    "awq": (_awq, "."),
    "compressed-tensors": (_compressed_tensors, "."),
    "gpt-oss": (_gpt_oss, "_"),
}
