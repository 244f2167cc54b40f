"""`matmul` against tuned cuBLASLt, on each problem of a shape list."""

from dataclasses import replace
from pathlib import Path

from harness.lab.ladder import Ladder
from harness.lab.matmul_entrant import MatmulEntrant
from harness.spec.results import FAILURES, Results
from harness.spec.shapes import ShapeList, layout_note

SUITE = Path(__file__).with_name("suite.csv")
_TUNED, _UNTUNED = MatmulEntrant(), MatmulEntrant("untuned", uses_tuning=False)


class Bench(Ladder):
    def __init__(self, shapes: ShapeList, command: str) -> None:
        self._shapes = shapes.shapes
        problems = [shape.problem for shape in self._shapes]
        super().__init__(problems, [_TUNED, _UNTUNED], "bench", command)

    @property
    def results(self) -> Results:
        rows = []
        for shape in self._shapes:
            row, untuned = (self._rows.get((shape.problem, e.name)) for e in (_TUNED, _UNTUNED))
            if row is None or untuned is None:
                continue
            if untuned.status in FAILURES:
                row = replace(untuned, kernel=row.kernel, detail=f"untuned: {untuned.detail}")
            note = layout_note(shape.problem)
            ratio = untuned.vs_tuned
            rows.append(
                replace(
                    row, untuned_vs_tuned=ratio, group=shape.group, calls=shape.calls, layout=note
                )
            )
        return Results(self._machine, rows, "bench", complete=len(rows) == len(self._shapes))
