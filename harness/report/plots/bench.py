"""A benchmark's shapes as points that show their verdicts: by group, and one by one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from harness.report.formats.values import clipped, ratio
from harness.report.pages.bench import VERDICTS, Group, groups, speed, split
from harness.report.pages.rows import PYTORCH, TUNED, problem_name
from harness.report.plots import style
from harness.report.plots.style import ACCENT, FAINT, INK, MUTED
from harness.storage.results import OK, Results, Row

_LOOKS = {"win": ("#0072b2", "o"), "tie": ("#8c959f", "s"), "loss": (ACCENT, "v")}
_MOST_GROUPS, _MOST_LINES = 24, 130
_GROUP_INCHES, _LINE_INCHES, _TICK_INCHES = 0.56, 0.19, 0.5
_GOLDEN = 0.618034  # its multiples, modulo 1, keep neighbours apart with no randomness
_NEAR = 0.15  # the scale is even within about this distance of 1, and ever tighter beyond
# In order of preference, as each is drawn only where there is room.
_TICKS = (1, 2, 0.5, 1.5, 1.1, 0.9, 1.2, 0.8, 3, 5, 10, 1.05, 0.95, 1.3, 0.7, 4, 0.2, 0.1, 20, 100)


def draw_groups(results: Results) -> Figure:
    results, baseline = _subject(results)
    title, found = f"matmul against {baseline}, every shape", groups(results)
    if not (speeds := [speed(row) for group in found for row in group.ranked]):
        return style.empty_figure(title, results)
    if len(rest := found[_MOST_GROUPS - 1 :]) > 1:
        rows = [row for group in rest for row in group.rows]
        found[_MOST_GROUPS - 1 :] = [Group(f"{len(rest):,} more groups", rows)]
    figure = style.results_figure(title, results, 7.2, max(1.4, _GROUP_INCHES * len(found)))
    axes = figure.add_subplot(ylim=(len(found) - 0.5, -0.5))
    names = [clipped(group.name, 28) + (" *" if group.unfused else "") for group in found]
    axes.set_yticks(range(len(found)), names, size=11)
    _speed_axis(axes, speeds, baseline)
    for place, group in enumerate(found):
        _draw_group(axes, group, place)
    keys = [Line2D([], [], color=INK, marker="|", ms=13, mew=2.2, ls="", label="geometric mean")]
    if any(group.unfused for group in found):
        keys.append(Line2D([], [], ls="", label="* some baselines are not one fused kernel"))
    style.legend_below(figure, _verdict_keys() + keys)
    return figure


def draw_shapes(results: Results) -> Figure:
    results, baseline = _subject(results)
    shown = "with 95% intervals" if baseline == TUNED else "untuned"
    title, found = f"matmul against {baseline}, {shown}", groups(results)
    if not (rows := Group("", results.rows).ranked):
        return style.empty_figure(title, results)
    lines = len(results.rows) + len(found)
    height = max(1.2, _LINE_INCHES * (lines + 1)) if lines <= _MOST_LINES else 5.5
    figure = style.results_figure(title, results, 7, height, gap=0.25)
    axes = figure.add_subplot()
    _speed_axis(axes, [end for row in rows for end in _interval(row)], baseline)
    if lines <= _MOST_LINES:
        _draw_intervals(axes, _name_shapes(axes, found), width=2, size=6)
    else:  # too many to name, so they are sorted: the curve shows what share wins
        _draw_intervals(axes, list(enumerate(rows, start=1)), width=0.6, size=3)
        axes.set_ylim(-0.02 * len(rows), 1.02 * len(rows) + 1)
        axes.set_ylabel(f"{len(rows):,} shapes, from the slowest to the fastest")
        axes.grid(visible=True, axis="y")
    style.legend_below(figure, _verdict_keys())
    return figure


def _subject(results: Results) -> tuple[Results, str]:
    """One axis has one baseline. With no ordinary row, PyTorch takes tuned cuBLASLt's place."""
    ordinary, others = split(results)
    if ordinary.rows or not others.rows:
        return ordinary, TUNED
    return replace(others, rows=list(map(_against_torch, others.rows))), PYTORCH


def _against_torch(row: Row) -> Row:
    ours, verdict = row.untuned_vs_torch, None
    if ours:
        verdict = "tie" if abs(ours - 1) <= (row.noise or 0) else "win" if ours > 1 else "loss"
    return replace(row, vs_tuned=ours, vs_tuned_low=None, vs_tuned_high=None, verdict=verdict)


def _draw_group(axes: Axes, group: Group, place: int) -> None:
    if place % 2 == 0:
        axes.axhspan(place - 0.5, place + 0.5, color="#f6f8fa", lw=0, zorder=0)
    points = [
        (place + 0.66 * ((0.5 + rank * _GOLDEN) % 1 - 0.5), row)
        for rank, row in enumerate(group.ranked)
    ]
    _draw_points(axes, points, size=7 if len(points) <= 60 else 3.5 if len(points) <= 600 else 2)
    if group.vs_tuned:
        axes.vlines(group.vs_tuned, place - 0.4, place + 0.4, color=INK, lw=2.2, zorder=4)
    counts = {verdict: group.verdicts[verdict] for verdict in VERDICTS}
    score = ", ".join(f"{n:,} {v if n == 1 else VERDICTS[v]}" for v, n in counts.items())
    if untimed := len(group.rows) - len(group.timed):
        score += f"\n{untimed:,} not timed"
    margin, mean = axes.get_yaxis_transform(), ratio(group.vs_tuned, places=2)
    axes.text(1.105, place, mean, transform=margin, ha="right", va="center", size=12, weight="bold")
    axes.text(1.125, place, score, transform=margin, va="center", size=9.5, color=MUTED)


def _name_shapes(axes: Axes, found: list[Group]) -> list[tuple[float, Row]]:
    """Gives each group and shape a line, and returns the lines that get a point."""
    points: list[tuple[float, Row]] = []
    margin, y = axes.get_yaxis_transform(), 0
    for group in found:
        name = clipped(group.name, 40)
        axes.text(-0.012, y, name, transform=margin, ha="right", va="center", weight="bold")
        axes.axhline(y, color=FAINT, lw=0.7)
        for row in group.rows:
            y += 1
            name, outcome = clipped(problem_name(row), 56), row.status
            if row.status == OK:
                outcome = ratio(row.vs_tuned)
                outcome += f"  against {row.baseline}" if row.baseline else ""
                points += [(y, row)] if row.vs_tuned else []
            axes.text(-0.012, y, name, transform=margin, ha="right", va="center", size=8.5, c=MUTED)
            axes.text(1.012, y, clipped(outcome, 56), transform=margin, va="center", size=8.5)
        y += 1
    axes.set(ylim=(y, -0.5), yticks=[])
    axes.tick_params(axis="x", labeltop=y > 25)
    axes.hlines([y for y, _ in points], 0, 1, transform=margin, color="#f0f2f4", lw=0.7, zorder=0)
    return points


def _draw_intervals(axes: Axes, points: list[tuple[float, Row]], width: float, size: float) -> None:
    ys, rows = zip(*points, strict=True)
    lows, highs = zip(*map(_interval, rows), strict=True)
    axes.hlines(ys, lows, highs, colors=[_look(row)[0] for row in rows], lw=width, alpha=0.5)
    _draw_points(axes, points, size)


def _draw_points(axes: Axes, points: list[tuple[float, Row]], size: float) -> None:
    for colour, marker in _LOOKS.values():
        if own := [(speed(row), y) for y, row in points if _look(row)[0] == colour]:
            (xs, ys), edge = zip(*own, strict=True), 0.5 if size > 4 else 0
            axes.plot(xs, ys, marker, color=colour, ms=size, mec="white", mew=edge, zorder=3)


def _interval(row: Row) -> tuple[float, float]:
    return row.vs_tuned_low or speed(row), row.vs_tuned_high or speed(row)


def _look(row: Row) -> tuple[str, str]:
    return _LOOKS.get(row.verdict or "", _LOOKS["tie"])


def _verdict_keys() -> list[Line2D]:
    return [Line2D([], [], color=c, marker=m, ls="", label=name) for name, (c, m) in _LOOKS.items()]


def _speed_axis(axes: Axes, speeds: Sequence[float], baseline: str) -> None:
    """A few percent matter near 1, and some shapes run at several times that."""
    axes.set_xscale("function", functions=(_stretch, _unstretch))
    low, high = _stretch(np.array([min(0.94, *speeds), max(1.11, *speeds)]))
    low, high = low - 0.04 * (high - low), high + 0.04 * (high - low)
    axes.set_xlim(*_unstretch(np.array([low, high])))
    gap = _TICK_INCHES * (high - low) / axes.bbox.width * axes.figure.dpi
    ticks: dict[float, float] = {}
    for tick, place in zip(_TICKS, _stretch(np.array(_TICKS)), strict=True):
        if low <= place <= high and all(abs(place - other) >= gap for other in ticks.values()):
            ticks[tick] = place
    axes.set_xticks(list(ticks), [f"{tick:g}x" for tick in ticks])
    axes.set_xlabel(f"speed against {baseline} (the scale is stretched near 1x)", labelpad=7)
    axes.axvline(1, **style.BASELINE)
    axes.grid(visible=False, axis="y")
    axes.grid(visible=True, axis="x")
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0, pad=8, labelcolor=INK)


def _stretch(speeds: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.arcsinh(np.log(np.maximum(speeds, 1e-30)) / _NEAR)


def _unstretch(places: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.exp(_NEAR * np.sinh(np.clip(places, -8, 8)))
