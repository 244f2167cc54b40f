"""A 4-bit weight, as `harness.pack` returns it and as a call's checks see it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from harness.ops.arrays.argument import Argument
from harness.spec.aspects.packed_weights import LAYOUT_VERSION, Packing
from harness.spec.dtypes import DTYPES, UINT8
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix

_SCALE_TYPES = DTYPES | {UINT8.name: UINT8}


@dataclass(frozen=True, eq=False)
class PackedWeight:
    """It stands where a dense `[N,K]` or `[E,N,K]` does."""

    data: Any  # uint8, as spec/aspects/packed_weights.py lays it out
    n: int
    k: int
    format: str
    group: int
    scale_dtype: str
    has_zeros: bool
    order: Any = None  # int32 `[K]`: the column of the input that each stored column multiplies
    is_transposed: bool = False
    version: int = LAYOUT_VERSION

    @property
    def shape(self) -> tuple[int, ...]:
        sides = (self.k, self.n) if self.is_transposed else (self.n, self.k)
        return *self.data.shape[:-2], *sides

    @cached_property
    def mT(self) -> "PackedWeight":  # noqa: N802 - as in NumPy
        return replace(self, is_transposed=not self.is_transposed)

    @property
    def T(self) -> "PackedWeight":  # noqa: N802 - as in NumPy
        if len(self.data.shape) != 2:
            raise InputError("`.T` would reverse the experts' dimension too: use `.mT`")
        return self.mT

    @cached_property
    def description(self) -> str:
        """All but its arrays, as text, which is quick to hash and can stand in a traced graph."""
        of_codes = f"{self.format} {self.group} {self.scale_dtype} {int(self.has_zeros)}"
        return f"{self.version} {of_codes} {self.n} {self.k} {int(self.is_transposed)}"


class Described(NamedTuple):
    packing: Packing
    n: int
    k: int
    is_transposed: bool

    @staticmethod
    def of(description: str) -> "Described":
        version, format, group, scales, has_zeros, n, k, is_transposed = description.split()
        if int(version) != LAYOUT_VERSION:
            raise InputError(
                f"this weight was packed in layout {version}, and this release reads layout "
                f"{LAYOUT_VERSION}: upgrade it, or pack the weight again"
            )
        packing = Packing(format, int(group), _SCALE_TYPES[scales], has_zeros == "1")
        return Described(packing, int(n), int(k), is_transposed == "1")

    @property
    def shape(self) -> tuple[int, int]:
        return (self.k, self.n) if self.is_transposed else (self.n, self.k)

    def bytes_in(self, data: Argument) -> Matrix:
        """With its batch, if it has one."""
        one = data.last_two
        one.require_shape(self.packing.shape_of(self.n, self.k), "as `harness.pack` made it")
        matrix = one.matrix(one.dtype(UINT8)).along(*data.leading)
        is_dense = matrix.col_stride == 1 and (matrix.rows < 2 or matrix.pitch == matrix.cols)
        if matrix.size and (not is_dense or matrix.alignment < 16):
            raise InputError(
                f"the bytes of `{data.name}` are not contiguous and aligned: copy them"
            )
        return matrix
