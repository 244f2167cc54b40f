"""The results file: `{"format": 1, "machine": {...}, "rows": [...]}`."""

from dataclasses import asdict, dataclass, field, fields
from typing import Annotated, Any

from msgspec import Meta, convert

from harness.storage.stored import AnyPath, Count, Document, Measure, StoredFormat

_FILE = StoredFormat("results file", "measure again", number=2, hallmark="rows")
_ALWAYS_WRITTEN = ("microseconds", "vs_cublas", "vs_tuned")

OK = "ok"
DECLINED = "declined"  # the kernel said that it does not take this problem
NEEDS_HOPPER = "needs Hopper"
WRONG = "wrong"
HUNG = "hung"
FAULTED = "faulted"
DID_NOT_COMPILE = "did not compile"
FAILURES = (WRONG, HUNG, FAULTED, DID_NOT_COMPILE)

# The `baseline` of a grouped or quantised row.
ORDINARY_PRODUCT = "one ordinary product of that shape and type"


@dataclass
class Machine:
    """Where and how a run was measured. What could not be read is None."""

    gpu: str = "unknown GPU"
    sms: Count | None = None
    driver: str | None = None
    nvrtc: str | None = None
    cublas: str | None = None
    max_sm_clock_mhz: Count | None = None
    memory_clock_mhz: Count | None = None
    power_limit_watts: Measure | None = None
    peak_tflops: Measure | None = None  # dense 16-bit tensor-core rate on the data sheet
    peak_terabytes_per_second: Measure | None = None
    regime: str = "burst"
    sources: str | None = None  # a hash of the kernel sources
    date: str | None = None
    command: str | None = None
    other: dict[str, Any] = field(default_factory=dict)  # keys that this version does not know


@dataclass
class Row:
    """One kernel on one problem. Ratios are speeds: above 1 is faster than the baseline.

    A row whose status is not `ok` has `detail` and no speed.
    """

    kernel: str
    m: Count
    n: Count
    k: Count
    dtype: str
    epilogue: str
    status: str
    microseconds: Measure | None = None
    vs_cublas: Measure | None = None
    vs_tuned: Measure | None = None
    op: str = "gemm"
    detail: str | None = None
    vs_tuned_low: Measure | None = None  # the 95% interval of the median ratio
    vs_tuned_high: Measure | None = None
    noise: Measure | None = None  # how far the baseline strayed from itself, as a fraction
    verdict: str | None = None  # against tuned cuBLASLt: win, tie or loss
    vs_tuned_without_dependent_launch: Measure | None = None
    cublas_microseconds: Measure | None = None
    tuned_microseconds: Measure | None = None
    vs_copy: Measure | None = None  # a memory-bound op's baseline, in place of cuBLAS
    vs_copy_without_dependent_launch: Measure | None = None
    copy_microseconds: Measure | None = None
    torch_microseconds: Measure | None = None
    untuned_vs_tuned: Measure | None = None  # the cost model's pick, in place of the tuned one
    auto_vs_cublas: Measure | None = None  # what backend="auto" runs, timed as a provider
    triton_microseconds: Measure | None = None  # an ordinary Triton matmul, where that is installed
    floor_microseconds: Measure | None = None  # what the card's ceilings allow
    group: str | None = None  # of a shape list
    calls: Count | None = None  # how often a log made this call
    layout: str | None = None  # how it differs from the defaults, such as "B [K,N], fast_accum"
    baseline: str | None = None  # what tuned cuBLASLt ran, where that was not one fused kernel
    auto_backend: str | None = None  # what backend="auto" runs
    relative_error: Measure | None = None  # RMS, against the product of the unrounded inputs
    accumulator_error: Measure | None = None  # RMS, against the exact product of the rounded ones
    route: str | None = None  # what a production kernel chose to run
    error: Measure | None = None  # the worst element's error as a share of its bound; at most 1
    sm_clock_mhz: Count | None = None  # read just after the timing
    power_watts: Measure | None = None
    experiment: str | None = None  # of an ablation
    against: str | None = None  # the row of the same experiment and problem that it varies
    gain: Measure | None = None  # its speed against that row
    neighbour_terabytes_per_second: Measure | None = None  # that a kernel beside it swept
    function: str | None = None  # the launch that the counters are of
    counters: dict[str, Measure] = field(default_factory=dict)  # from ncu
    why_no_counters: str | None = None
    knobs: dict[str, int] = field(default_factory=dict)  # overrides only
    products: Count | None = None  # of a row with a grouping: its multiplications over M x N x K
    vs_torch: Measure | None = None
    untuned_vs_torch: Measure | None = None
    torch_runs: str | None = None  # of a row whose peer is PyTorch, such as "the bf16 product"
    joules: Measure | None = None  # that the whole card uses for one call, in sustained timing
    cublas_joules: Measure | None = None
    tuned_joules: Measure | None = None
    other: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> str:
        extents = (self.m, self.n, self.k) if self.op == "gemm" else (self.m, self.n)
        return "x".join(map(str, extents))

    @property
    def flops(self) -> int:
        weights = 2 if self.epilogue.startswith("gated") else 1
        return 2 * weights * (self.products or 1) * self.m * self.n * self.k

    @property
    def tflops(self) -> float | None:
        return self.flops / self.microseconds / 1e6 if self.microseconds else None


@dataclass
class Results:
    machine: Machine
    rows: list[Row]
    # Which tables and plots it gets; also the file's stem.
    kind: Annotated[str, Meta(pattern=r"\A\w+\Z")] = "ladder"
    complete: bool = True  # False if the run was interrupted

    def save(self, path: AnyPath) -> None:
        records = {"machine": _flat(self.machine), "rows": [_flat(row) for row in self.rows]}
        # A reader of format 1 would take the FLOPs of several products for those of one.
        number = 2 if any((row.products or 1) > 1 for row in self.rows) else 1
        _FILE.save(path, {"format": number, "kind": self.kind, "complete": self.complete} | records)

    @staticmethod
    def load(path: AnyPath) -> "Results":
        return _FILE.load(path, _parse)


def _flat(record: Machine | Row) -> Document:
    values = asdict(record)
    other = values.pop("other")
    return {k: v for k, v in values.items() if v not in (None, {}) or k in _ALWAYS_WRITTEN} | other


def _nested(values: Any, record: type[Machine | Row]) -> Any:
    """The inverse of `_flat`. What is no object is left for `convert` to refuse."""
    if not isinstance(values, dict):
        return values
    known = {field.name for field in fields(record)} - {"other"}
    return values | {"other": {k: v for k, v in values.items() if k not in known}}


def _parse(document: Document) -> Results:
    if isinstance(document.get("rows"), list):
        document["rows"] = [_nested(row, Row) for row in document["rows"]]
    results = convert(document | {"machine": _nested(document.get("machine"), Machine)}, Results)
    for index, row in enumerate(results.rows):
        if row.status == OK and not row.microseconds:
            raise ValueError(f"`$.rows[{index}]` is ok but has no time")
    return results
