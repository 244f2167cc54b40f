"""What is to be computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, TypeVar

from harness.spec.aspects.aspect import SINGLE, UNQUANTISED, Aspect, Grouping, Quantisation
from harness.spec.aspects.shared_input import PLACES
from harness.spec.dtypes import BF16, FP16, FP32, DType, dtype_named
from harness.spec.epilogue import OWNERS, with_terms
from harness.spec.epilogue.activate import ACTIVATIONS
from harness.spec.epilogue.operation import EpilogueOperation
from harness.spec.errors import InputError, Unsupported
from harness.spec.formats import Format, Granularity, Numerics
from harness.spec.matrix import Matrix
from harness.spec.operands import BY_ROW, A, B, D, Operand

OPS = ("gemm", "bias_add", "transpose", "repack")
EPILOGUES = ("none", "bias", *ACTIVATIONS, *(f"bias_{name}" for name in ACTIVATIONS))
GATED_EPILOGUES = tuple(f"gated_{name}" for name in ACTIVATIONS)
MAX_EXTENT = 2**31 - 2**16  # kernels hold a coordinate in an int, and step a tile past the edge
_ACCURATE = Numerics()
_ORDINARY = (SINGLE, UNQUANTISED)

Value = TypeVar("Value")


class _Term(Generic[Value]):
    """Reads the field of this name in the epilogue's operations, or else its default."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self._absent = name, OWNERS[name]()

    def __get__(self, problem: "Problem", owner: type) -> Value:
        found = (x for x in problem.operations if type(x) is type(self._absent))
        return getattr(next(found, self._absent), self._name)


@dataclass(frozen=True, init=False)
class Problem:
    """`D[M,N] = operations(A[M,K] @ B[N,K].T)`.

    B is described as `[N,K]`, like a linear layer's weight, whichever way it is stored. The
    memory-bound ops have K = 0 and an empty B: they read A, which is `[M,N]`, and `transpose`
    writes a D that is `[N,M]`. An aspect may give B another shape, and adds operands of its own.
    """

    m: int
    n: int
    k: int
    a: Matrix
    b: Matrix
    d: Matrix
    op: str
    operations: tuple[EpilogueOperation, ...]
    numerics: Numerics
    grouping: Grouping
    quantisation: Quantisation

    alpha, beta, activation = _Term[float](), _Term[float](), _Term[str | None]()
    scale_a, scale_b = _Term[Matrix | None](), _Term[Matrix | None]()
    c, bias, up = _Term[Matrix | None](), _Term[Matrix | None](), _Term[Matrix | None]()
    in_place, interleaved, limit = _Term[bool](), _Term[bool](), _Term[float | None]()
    up_bias, preactivation = _Term[Matrix | None](), _Term[Matrix | None]()

    def __init__(
        self, m: int, n: int, k: int, a: Matrix, b: Matrix, d: Matrix, op: str = "gemm", *,
        operations: Sequence[EpilogueOperation] = (), numerics: Numerics = _ACCURATE,
        grouping: Grouping = SINGLE, quantisation: Quantisation = UNQUANTISED,
        fast_accum: bool | None = None, **terms: Any,
    ) -> None:  # fmt: skip
        """`terms`, such as `bias=` or `alpha=`, set the fields of the epilogue's operations."""
        vars(self).update(
            m=m, n=n, k=k, a=a, b=b, d=d, op=op, operations=with_terms(operations, terms),
            numerics=numerics if fast_accum is None else replace(numerics, fast_accum=fast_accum),
            grouping=grouping, quantisation=quantisation,
        )  # fmt: skip
        if min(m, n, k) < 0 or (op == "gemm" and max(m, n, k) > MAX_EXTENT):
            raise InputError(f"{self.shape} is out of range: each size is 0 to {MAX_EXTENT:,}")
        is_scaled = self.scale_a or self.scale_b or self.alpha != 1
        if self.up and ((self.bias and not self.up_bias) or self.c or is_scaled):
            raise Unsupported("a gated product takes no bias, C, alpha or scales, and so no fp8")

    def replace(self, **changes: Any) -> "Problem":
        """Takes whatever the constructor does."""
        own = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return Problem(**own | changes) if changes else self

    @staticmethod
    def gemm(m: int, n: int, k: int, dtype: str = "fp16") -> "Problem":
        """Dense A and D, and B stored `[N,K]`. fp8 has one scale a tensor, and a bf16 output."""
        element = dtype_named(dtype)
        if element.is_fp8:
            a, b, scale = (
                Matrix.dense(m, k, element),
                Matrix.dense(n, k, element),
                Matrix.dense(1, 1, FP32),
            )
            return Problem(m, n, k, a, b, Matrix.dense(m, n, BF16), scale_a=scale, scale_b=scale)
        a, b, d = (Matrix.dense(*shape, element) for shape in ((m, k), (n, k), (m, n)))
        return Problem(m, n, k, a, b, d)

    @staticmethod
    def memory_bound(
        op: str, a: Matrix, d: Matrix, bias: Matrix | None = None, activation: str | None = None
    ) -> "Problem":
        empty = Matrix.dense(0, 0, a.dtype)
        return Problem(a.rows, a.cols, 0, a, empty, d, op, bias=bias, activation=activation)

    @staticmethod
    def dense(op: str, shape: Sequence[int], dtype: str, epilogue: str | None = None) -> "Problem":
        """The lab's problem for any op. A bias has the output's type."""
        if op == "gemm":
            problem = Problem.gemm(shape[0], shape[1], shape[2], dtype)
        else:
            a = Matrix.dense(shape[0], shape[1], dtype_named(dtype))
            outputs = {
                "transpose": Matrix.dense(a.cols, a.rows, a.dtype),
                "repack": a.aligned_copy(),
            }
            problem = Problem.memory_bound(op, a, outputs.get(op, a))
        epilogue = epilogue or ("bias" if op == "bias_add" else "none")
        if epilogue not in (known := (*EPILOGUES, *GATED_EPILOGUES, "gated")):
            raise InputError(f"unknown epilogue {epilogue!r}: use one of {', '.join(known)}")
        bias = Matrix.dense(1, problem.n, problem.d.dtype) if epilogue.startswith("bias") else None
        up = problem.b if epilogue.startswith("gated") else None
        activation = epilogue.removeprefix("bias").removeprefix("gated").removeprefix("_")
        return problem.replace(
            bias=bias, up=up, activation=activation if activation in ACTIVATIONS else None
        )

    def with_aspects(self, *aspects: Aspect) -> "Problem":
        """The same M, N and K, grouped or quantised."""
        if not aspects:
            return self
        is_grouping = isinstance(aspects[0], Grouping)
        is_late = self.quantisation != UNQUANTISED or (is_grouping and self.grouping != SINGLE)
        if self.op != "gemm" or self.up or is_late:
            raise Unsupported("only an ungated GEMM takes a grouping, and then a quantisation")
        aspect, changed = aspects[0].fitted(self.operands)
        own = (
            {"grouping": aspect}
            if is_grouping
            else {"quantisation": aspect, "scale_a": None, "scale_b": None}
        )
        return self.with_operands(changed).replace(**own).with_aspects(*aspects[1:])

    def without_aspects(self) -> "Problem":
        """One ordinary product with as many multiplications, which cuBLAS can run beside it."""
        shape = self.m * self.grouping.products, self.n, self.k
        return self._ordinary_at(shape) if self.aspects else self

    @property
    def aspects(self) -> tuple[Aspect, ...]:
        """Empty for one product of two ordinary matrices."""
        return tuple(x for x in (self.grouping, self.quantisation) if x not in _ORDINARY)

    @cached_property
    def side_by_side(self) -> tuple["Problem", ...]:
        """Each of the products that share its input."""
        each = ([self.operands.get(place) for place in own.values()] for own in PLACES)
        return tuple(
            self.replace(n=b.rows, b=b, d=d, bias=bias, grouping=SINGLE) for b, d, bias in each if b
        )

    @property
    def dtype(self) -> DType:
        return self.a.dtype

    @property
    def formats(self) -> tuple[Format, Format]:
        """Of A and of B."""
        of_a, of_b = Granularity.of(self.scale_a), Granularity.of(self.scale_b)
        return Format(self.a.dtype, of_a), Format(self.b.dtype, of_b)

    @property
    def fast_accum(self) -> bool:
        return self.numerics.fast_accum

    @property
    def promotes(self) -> bool:
        """Whether the tensor cores' short sums must be added into fp32 registers as they go."""
        return self.dtype.is_fp8 and not self.fast_accum

    @property
    def weights(self) -> int:
        """How many matrices multiply A."""
        return 2 if self.up or self.interleaved else 1

    @property
    def shape(self) -> str:
        extents = (self.m, self.n, self.k) if self.op == "gemm" else (self.m, self.n)
        return "x".join(map(str, extents))

    @property
    def epilogue(self) -> str:
        """`none`, `bias`, `gelu`, `bias_gelu`, `gated_silu` and so on."""
        first = "gated" if self.weights > 1 else "bias" if self.bias else None
        activation = self.activation if self.limit is None else "gpt_oss"
        return "_".join(filter(None, [first, activation])) or "none"

    @property
    def key(self) -> str:
        """All that can change which kernel is fastest, as text: a tuning table's key."""
        layouts = (
            f"{operand.name}={matrix.dtype}[{','.join(f'{n}:{step}' for n, step in matrix.axes)}]"
            f"@{min(matrix.alignment, 16)}"
            for operand, matrix in self.operands.items()
        )
        flags = (
            ["alpha"] * (self.alpha != 1)
            + ["fast_accum"] * self.fast_accum
            + ["tf32"] * self.numerics.tf32
        )
        return " ".join([self.shape, self.epilogue, *flags, *map(str, self.aspects), *layouts])

    @cached_property
    def operands(self) -> Mapping[Operand, Matrix]:
        owners: list[EpilogueOperation | Aspect] = [*self.operations, *self.aspects]
        others = {operand: m for owner in owners for operand, m in owner.operands.items()}
        return {A: self.a, B: self.b, D: self.d} | dict(sorted(others.items()))

    def with_operands(self, matrices: Mapping[Operand, Matrix]) -> "Problem":
        changes: dict[str, Any] = {operand.name.lower(): m for operand, m in matrices.items()}
        for field in ("grouping", "quantisation"):
            aspect = getattr(self, field)
            if own := {name: changes.pop(name) for name in changes.keys() & vars(aspect)}:
                changes[field] = replace(aspect, **own)
        return self.replace(**changes)

    def with_rows(self, m: int) -> "Problem":
        """Another M, at the same strides, for a single product with no scales by row."""
        resized = {
            operand: Matrix(m, x.cols, x.dtype, x.row_stride, x.col_stride, x.offset)
            for operand, x in self.operands.items()
            if operand in BY_ROW
        }
        return self.with_operands(resized).replace(m=m)

    def dense_at(self, shape: Sequence[int]) -> "Problem":
        """The lab's problem of that shape, and otherwise like this one."""
        return self._ordinary_at(shape).with_aspects(*self.aspects)

    def _ordinary_at(self, shape: Sequence[int]) -> "Problem":
        problem = Problem.dense(self.op, shape, self.dtype.name, self.epilogue)
        return problem.replace(numerics=self.numerics)

    def in_order_of(self, other: "Problem") -> "Problem":
        """With A, B and D dense and column-major wherever `other`'s are column-major."""
        return self.with_operands(
            {
                operand: Matrix.dense(matrix.cols, matrix.rows, matrix.dtype).T
                for operand, matrix in {A: self.a, B: self.b, D: self.d}.items()
                if other.operands[operand].is_column_major
            }
        )

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k * self.weights * self.grouping.products

    @property
    def bytes_moved(self) -> int:
        """Each input read once and the output written once."""
        return sum(matrix.size * matrix.dtype.size for matrix in self.operands.values())

    @property
    def defines(self) -> dict[str, str]:
        """What a kernel knows of the problem at compile time (see `problem.cuh`). No size is."""
        names = {
            "A_TYPE": self.a.dtype.name,
            "D_TYPE": self.d.dtype.name,
            "BIAS_TYPE": (self.bias or self.d).dtype.name,
            "ACTIVATION_NAME": self.activation or "none",
        }
        flags: dict[str, object] = {"BIAS": self.bias}
        if self.op == "gemm":
            names |= {"B_TYPE": self.b.dtype.name, "C_TYPE": (self.c or self.d).dtype.name}
            names["D_ACCESS_NAME"] = self.output_access
            flags |= {
                "C": self.c,
                "UP": self.up,
                "FAST_ACCUM": self.fast_accum,
                "ROW_FACTOR": self.alpha != 1 or self.scale_a or self.scale_b,
                "COLUMN_FACTOR": self.formats[1].scales is Granularity.ROW,
                "A_COLUMN_MAJOR": self.a.is_column_major,
                "B_COLUMN_MAJOR": self.b.is_column_major,
            }
        return names | {f"WITH_{name}": str(int(bool(flag))) for name, flag in flags.items()}

    @property
    def output_access(self) -> str:
        if not self.d.is_row_major:
            return "strided"
        row_bytes = self.d.cols * self.d.dtype.size  # a kernel counts them in an int
        whole_vectors = self.d.alignment >= 16 and row_bytes % 16 == 0 and row_bytes < MAX_EXTENT
        return "vectors" if whole_vectors else "rows"

    def require_plain(self, epilogue: bool = False) -> None:
        """Decline all but `D = A @ B.T` on row-major 16-bit operands of one type, at any pitch.

        `epilogue` allows a dense bias and an activation too.
        """
        if self.dtype not in (FP16, BF16) or not self.dtype == self.b.dtype == self.d.dtype:
            raise Unsupported("this stage takes fp16 or bf16, with the output in the same type")
        if self.epilogue != "none" and not epilogue:
            raise Unsupported("this stage has no epilogue")
        if len(self.operations) > bool(self.bias) + bool(self.activation):
            raise Unsupported("this stage has no gate, C, scale or alpha")
        self.require_k_major()

    def require_k_major(self) -> None:
        if not all(matrix.is_row_major for matrix in self.operands.values()):
            raise Unsupported("this stage needs A stored [M,K], B stored [N,K] and D stored [M,N]")

    def takes_vectors(self, count: int) -> bool:
        """Whether every row of every operand can be moved `count` elements at a time."""
        return all(
            matrix.is_row_major and matrix.alignment >= min(16, count * matrix.dtype.size)
            for matrix in self.operands.values()
        )

    def require_vectors(self, count: int) -> None:
        if not self.takes_vectors(count):
            raise Unsupported(
                f"this step needs contiguous rows that start on {count * self.dtype.size}-byte "
                f"boundaries: use a width that is a multiple of {count}"
            )

    def __str__(self) -> str:
        epilogue = [self.epilogue] * (self.epilogue != "none")
        dtype = "tf32" if self.numerics.tf32 else self.dtype
        return " ".join(map(str, [self.shape, dtype, *epilogue, *self.aspects]))
