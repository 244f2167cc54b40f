"""A 4-bit weight, as `harness.pack` returns it and as a call's checks see it."""

import operator
import sys
from dataclasses import dataclass, field, fields, replace
from itertools import product
from typing import Any, NamedTuple

from harness.ops.arrays.argument import Argument, dtype_from
from harness.ops.packing import namespace as xp
from harness.ops.packing.blocks import decode
from harness.spec.aspects.packed_weights import LAYOUT_VERSION, MXFP4, Packing
from harness.spec.dtypes import BF16, DTYPES, FP16, FP32, UINT8
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix

_SCALE_TYPES = DTYPES | {UINT8.name: UINT8}


@dataclass(frozen=True, eq=False, repr=False)
class PackedWeight:
    """It stands where a dense `[N,K]` or `[E,N,K]` does. `pack` and `load_packed` make one."""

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
    # All but its arrays, as text, which is quick to hash and can stand in a traced graph.
    description: str = field(init=False)
    # Made once, since every call asks for it. It holds no way back: a cycle would delay freeing.
    _transpose: "PackedWeight | None" = field(init=False)

    def __post_init__(self) -> None:
        _require_layout(self.version)
        # Under `torch.compile` they may be symbols, which `index` fixes to their values.
        version, group, n, k = map(operator.index, (self.version, self.group, self.n, self.k))
        of_codes = f"{self.format} {group} {self.scale_dtype} {int(self.has_zeros)}"
        description = f"{version} {of_codes} {n} {k} {int(self.is_transposed)}"
        object.__setattr__(self, "description", description)
        object.__setattr__(self, "_transpose", None if self.is_transposed else self._with(True))

    def _with(self, is_transposed: bool) -> "PackedWeight":
        of_codes = self.format, self.group, self.scale_dtype, self.has_zeros
        return PackedWeight(self.data, self.n, self.k, *of_codes, self.order, is_transposed)

    @property
    def shape(self) -> tuple[int, ...]:
        sides = (self.k, self.n) if self.is_transposed else (self.n, self.k)
        return *self.data.shape[:-2], *sides

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def device(self) -> Any:
        return getattr(self.data, "device", "cpu")

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + (0 if self.order is None else self.order.nbytes)

    @property
    def mT(self) -> "PackedWeight":  # noqa: N802 - as in NumPy
        return self._with(False) if self._transpose is None else self._transpose

    @property
    def T(self) -> "PackedWeight":  # noqa: N802 - as in NumPy
        if self.data.ndim != 2:
            raise InputError("`.T` would reverse the experts' dimension too: use `.mT`")
        return self.mT

    def to(self, device: Any) -> "PackedWeight":
        """In PyTorch on one of its devices, or in CuPy on a `cupy.cuda.Device`.

        "cpu" leaves NumPy's arrays as they are, and turns CuPy's into NumPy's.
        """
        order = None if self.order is None else xp.moved(self.order, device)
        return replace(self, data=xp.moved(self.data, device), order=order)

    def dequantize(self, dtype: Any = None) -> Any:
        """The dense weight that the kernels multiply an input of `dtype` by.

        By default that is the scales' type, or bf16 for MXFP4.
        """
        if dtype is None:
            dtype = BF16.name if self.format == MXFP4 else self.scale_dtype
        name = dtype_from("dtype", dtype, (FP16, BF16, FP32)).numpy_name
        return Described.of(self.description).dense(self.data, self.order, name)

    def __repr__(self) -> str:
        packing = Described.of(self.description).packing
        return f"<PackedWeight {self.shape}: {packing}, layout {self.version}, on {self.device}>"

    def __getstate__(self) -> dict[str, Any]:
        allow_in_torch_load()
        return {own.name: getattr(self, own.name) for own in fields(self) if own.init}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _require_layout(state.get("version"))  # first, since another layout may have other fields
        PackedWeight.__init__(self, **state)


PackedWeight.__module__ = "harness"  # the name that saved files hold, so this file may move


def allow_in_torch_load() -> None:
    """By default, `torch.load` builds only the classes that it has been told of."""
    if serialization := sys.modules.get("torch.serialization"):
        serialization.add_safe_globals([PackedWeight])


allow_in_torch_load()


def _require_layout(version: object) -> None:
    if version != LAYOUT_VERSION:
        raise InputError(
            f"this weight was packed in layout {version}, and this release reads layout "
            f"{LAYOUT_VERSION}: upgrade it, or pack the weight again"
        )


class Described(NamedTuple):
    packing: Packing
    n: int
    k: int
    is_transposed: bool

    @staticmethod
    def of(description: str) -> "Described":
        version, format, group, scales, has_zeros, n, k, is_transposed = description.split()
        _require_layout(int(version))
        packing = Packing(format, int(group), _SCALE_TYPES[scales], has_zeros == "1")
        return Described(packing, int(n), int(k), is_transposed == "1")

    @staticmethod
    def transposed(description: str) -> str:
        rest, _, is_transposed = description.rpartition(" ")
        return f"{rest} {1 - int(is_transposed)}"

    @property
    def shape(self) -> tuple[int, int]:
        return (self.k, self.n) if self.is_transposed else (self.n, self.k)

    def dense(self, data: Any, order: Any, dtype: str) -> Any:
        """A matrix at a time, so that its temporaries stay small."""
        with xp.on_device_of(data):
            weight = xp.zeros(data, (*data.shape[:-2], self.n, self.k), dtype)
            columns = slice(None) if order is None else order
            for index in product(*map(range, data.shape[:-2])):
                values = decode(data[index], self.packing, dtype)
                weight[index][:, columns] = values[: self.n, : self.k]
        return weight.swapaxes(-1, -2) if self.is_transposed else weight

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
