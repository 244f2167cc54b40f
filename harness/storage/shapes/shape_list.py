"""What a shape list holds, and how its calls are added up."""

from collections import Counter
from dataclasses import dataclass, field

from harness.spec import Problem
from harness.spec.errors import InputError
from harness.storage.shapes import groupings, quantisations

_MAX_DISTINCT = 100_000  # bounds the memory that any file can take


@dataclass(frozen=True, slots=True)
class Shape:
    problem: Problem
    calls: int = 1
    group: str | None = None


@dataclass
class ShapeList:
    shapes: list[Shape]
    skipped: dict[str, int] = field(default_factory=dict)  # reason -> calls that we do not handle


Call = Problem | str  # what was computed, or why we do not handle it


def why_not_listed(problem: Problem) -> str | None:
    """Why no row can describe it, such as "a product back through 2 of 8 experts"."""
    return groupings.why_not_listed(problem) or quantisations.why_not_listed(problem)


class Tally:
    def __init__(self) -> None:
        self._places: dict[tuple[Call, str | None], int] = {}
        self.calls: list[int] = []

    def place(self, call: Call, group: str | None = None) -> int:
        """Its index in `calls`. A log keeps that, because hashing a Problem is slow."""
        if isinstance(call, Problem):
            call = why_not_listed(call) or call
        place = self._places.setdefault((call, group), len(self.calls))
        if place == _MAX_DISTINCT:
            raise InputError(f"there are over {_MAX_DISTINCT:,} different shapes: split the file")
        if place == len(self.calls):
            self.calls.append(0)
        return place

    def add(self, call: Call, calls: int = 1, group: str | None = None) -> None:
        self.calls[self.place(call, group)] += calls

    def shape_list(self) -> ShapeList:
        shapes, skipped = [], Counter[str]()
        for (call, group), calls in zip(self._places, self.calls, strict=True):
            if isinstance(call, str):
                skipped[call] += calls
            else:
                shapes.append(Shape(call, calls, group))
        return ShapeList(shapes, dict(skipped))
