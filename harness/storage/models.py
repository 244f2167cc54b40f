"""Models before and after `accelerate`: what examples/models.py and `model` write."""

from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

from harness.storage.stored import Count, Measure, StoredFormat

MODELS_FILE = StoredFormat("comparison of models", "measure again", kind="models")
FAILED = "failed"


@dataclass(frozen=True)
class Times:
    before: Measure
    after: Annotated[float, Meta(gt=0)]


@dataclass(frozen=True)
class Errors:
    """Against an fp32 run, as a share of the tensor's norm. None is not finite."""

    before: float | None
    after: float | None


@dataclass(frozen=True)
class Missed:
    """Layers that stay with PyTorch, for one reason."""

    layers: str  # their name, with * for each index
    count: Count
    share: Measure  # of the GEMM time
    reason: str


@dataclass(frozen=True)
class Reach:
    """In shares of the time that PyTorch's forward products with weights take."""

    reached: Measure
    fused: Measure
    missed: list[Missed]


@dataclass(frozen=True)
class Model:
    title: str
    status: str
    detail: str | None = None
    mode: str | None = None  # how users run it, which is how `microseconds` was measured
    in_mean: bool = True
    microseconds: Times | None = None
    standard_error: Measure | None = None  # of the speed, as a share of it
    error: dict[str, Errors] = field(default_factory=dict)  # of the outputs and the gradients
    peak_bytes: dict[str, Measure | None] = field(default_factory=dict)
    reach: Reach | None = None
    notes: list[str] = field(default_factory=list)  # how the model differs from its config
    # A row with no error may say how far the two sides are from each other. None is not finite.
    difference: dict[str, float | None] = field(default_factory=dict)
    # A row with no mode is from the first release, which ran each model in both of these ways.
    eager_microseconds: Times | None = None
    graph_microseconds: Times | None = None
    eager_difference: dict[str, float | None] = field(default_factory=dict)
    graph_difference: dict[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Setup:
    gpu: str
    torch: str
    transformers: str
    tuning_table: bool


@dataclass(frozen=True)
class Models:
    machine: Setup
    rows: list[Model]
    complete: bool
