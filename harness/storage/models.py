"""Models before and after `accelerate`: the `models.json` that examples/models.py writes."""

from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

from harness.storage.stored import Measure, StoredFormat

MODELS_FILE = StoredFormat("comparison of models", "measure again", kind="models")


@dataclass(frozen=True)
class Times:
    before: Measure
    after: Annotated[float, Meta(gt=0)]


@dataclass(frozen=True)
class Model:
    title: str
    status: str
    detail: str | None = None
    mode: str | None = None  # how users run it, which is how `microseconds` was measured
    in_mean: bool = True
    microseconds: Times | None = None
    standard_error: Measure | None = None  # of the speed, as a share of it
    difference: dict[str, float | None] = field(default_factory=dict)  # None: not finite
    peak_bytes: dict[str, Measure | None] = field(default_factory=dict)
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
