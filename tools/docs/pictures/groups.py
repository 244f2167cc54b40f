"""Stage 11's blocks on ragged groups, from the loads of an emulated run."""

import numpy as np
from matplotlib.figure import Figure

from harness.emulator import seeded_inputs
from harness.report.plots.style import MARGIN, Sheet
from harness.spec import OFFSETS, Problem, RowGroups
from harness.spec.device import H100
from harness.stage import find_stage
from tools.docs.pictures import drawing as d
from tools.docs.pictures.recording import built, record, tma_load

_M, _N, _OFFSETS = 640, 8, [90, 90, 400, 590]
_COLOURS = (d.BLUE, d.ORANGE, d.GREEN, d.PURPLE)
_LEFT, _INCHES_A_ROW, _BAR = 1.05, 0.0094, 0.28


def draw() -> Figure:
    stage, tile_rows = find_stage("11"), built("11").BLOCK_M
    problem = Problem.gemm(_M, _N, 8, "bf16").with_aspects(RowGroups(len(_OFFSETS)))
    inputs = {**seeded_inputs(problem), OFFSETS: np.array([_OFFSETS])}
    (step,) = stage.steps(problem, H100)
    groups = [group.rows for group in problem.grouping.groups(_M, problem.k, inputs)]
    events = record(stage, problem, {r"cp\.async\.bulk": tma_load}, sms=4, inputs=inputs)
    loads = {(event.block, event.value.operand): event.value for event in events}

    subtitle = f"{_M} rows, with the offsets {_OFFSETS}. Rows run to the right."
    height = 2.65 + step.launch.grid * (_BAR + 0.06)
    sheet = Sheet(d.WIDTH, height, "Each block finds its tile", subtitle)
    sheet.text(_LEFT - 0.1, 1.3 + _BAR / 2, "A and D", weight="bold", ha="right")
    for index, rows in enumerate(groups):
        _bar(sheet, 1.3, rows, _COLOURS[index], str(index))
    rest = range(groups[-1].stop, _M)
    _bar(sheet, 1.3, rest, d.YELLOW, "none")
    for edge in sorted({0, _M, *(rows.stop for rows in groups)}):
        d.note(sheet, _LEFT + edge * _INCHES_A_ROW, 1.17, str(edge), ha="center", size=8)

    for block in range(step.launch.grid):
        y = 1.9 + block * (_BAR + 0.06)
        d.note(sheet, _LEFT - 0.1, y + _BAR / 2, f"block {block}", ha="right")
        if (block, "A") in loads:
            row, (group,) = loads[block, "A"].row, loads[block, "B"].outer
            stored = range(row, min(row + tile_rows, groups[group].stop))
            _bar(sheet, y, range(row, row + tile_rows), d.GREY)
            _bar(sheet, y, stored, _COLOURS[group])
            text = f"weight {group}, {len(stored)} rows"
        elif rest:
            _bar(sheet, y, rest[:tile_rows], d.YELLOW)
            text, rest = f"{len(rest[:tile_rows])} rows of zeros", rest[tile_rows:]
        else:
            text = "exits at once"
        sheet.text(7.95, y + _BAR / 2, text, size=9, ha="left")
    meanings = {d.GREY: "loaded and multiplied, but not stored", d.YELLOW: "in no group"}
    d.key(sheet, height - 0.4, meanings, x=MARGIN)
    return sheet.figure


def _bar(sheet: Sheet, y: float, rows: range, colour: str, label: str = "") -> None:
    if rows:
        corner = _LEFT + rows.start * _INCHES_A_ROW, y
        d.cell(sheet, corner, (len(rows) * _INCHES_A_ROW, _BAR), colour, label)
