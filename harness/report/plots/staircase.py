"""The staircase: each stage's share of cuBLAS, with a bar for each size."""

import textwrap

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from harness.report.formats import printable
from harness.report.ladder import TUNED, Ladder, dtype_names, ladders, short_titles, stage_labels
from harness.report.plots.style import ACCENT, INK, MUTED, empty_figure, inches, titled_figure
from harness.spec.results import OK, Results

_GROUP = 0.86  # of the distance between two stages
_BAR_INCHES = 0.36  # room for three digits


def draw(results: Results) -> Figure:
    problems, stages = ladders(results), stage_labels(results)
    shares = [share for p in problems for stage in stages if (share := p.speed(stage).vs_cublas)]
    if not shares:
        return empty_figure("Speed against cuBLAS, stage by stage", results)
    tuned = [share for problem in problems if (share := problem.tuned.vs_cublas)]
    names = stages + ([TUNED] if tuned else [])
    width = len(names) * max(1.1, len(problems) * _BAR_INCHES / _GROUP)
    title = f"{dtype_names(results)} GEMM against cuBLAS, stage by stage"
    figure = titled_figure(title, results, width=min(max(width, 6), 18), height=4.2)
    axes = figure.add_subplot()
    axes.set(xlim=(-0.55, len(names) - 0.45), ylim=(0, 108 * max(1, *shares, *tuned)))

    step = min(_GROUP / len(problems), 0.5)
    colours = _shades(len(problems))
    for number, (problem, colour) in enumerate(zip(problems, colours, strict=True)):
        offset = (number - (len(problems) - 1) / 2) * step
        for place, stage in enumerate(stages):
            _stage_bar(axes, problem, stage, place + offset, step, colour)
        if share := problem.tuned.vs_cublas:
            _tuned_mark(axes, len(stages) + offset, step, 100 * share)

    axes.axhline(100, color=INK, lw=1.1, ls=(0, (5, 3)), zorder=0.9)
    axes.annotate("cuBLAS", (-0.55, 100), (6, 4), textcoords="offset points", weight="bold")
    axes.set_xticks(range(len(names)), [_stacked(name) for name in names])
    axes.tick_params(axis="x", length=0, pad=6)
    axes.yaxis.set_major_formatter(PercentFormatter(decimals=0))
    axes.set_ylabel("speed, as a share of cuBLAS")
    _legend(axes, [printable(title) for title in short_titles(problems)], colours, shares)
    return figure


def _stage_bar(axes: Axes, ladder: Ladder, stage: str, x: float, step: float, colour: str) -> None:
    row = ladder.row(stage)
    if row and row.status != OK:
        status = printable(row.status)
        axes.text(x, 2, status, rotation=90, ha="center", va="bottom", size=8.5, color=MUTED)
    elif row and row.vs_cublas:
        axes.bar(x, 100 * row.vs_cublas, 0.94 * step, color=colour)
        _value(axes, x, step, 100 * row.vs_cublas, colour)


def _tuned_mark(axes: Axes, x: float, step: float, height: float) -> None:
    """Pale, and capped in another colour: it is a baseline, and not one more step."""
    pale = "#f9e3d3"
    axes.bar(x, height, 0.94 * step, color=pale)
    axes.hlines(height, x - 0.47 * step, x + 0.47 * step, color=ACCENT, lw=2.5)
    _value(axes, x, step, height, pale)


def _value(axes: Axes, x: float, step: float, height: float, colour: str) -> None:
    """Inside a tall bar, where the line at 100% cannot cross it, and above a short one."""
    inside = height > 0.15 * axes.get_ylim()[1]
    dark = sum(to_rgb(colour)) < 1.6
    bar_inches = step * inches(axes)[0] / float(np.ptp(axes.get_xlim()))
    axes.annotate(
        f"{height:.0f}" if height >= 9.95 else f"{height:.{1 if height >= 0.095 else 2}f}",
        (x, height),
        (0, -5 if inside else 3),
        textcoords="offset points",
        ha="center",
        va="top" if inside else "bottom",
        rotation=0 if bar_inches > 0.9 * _BAR_INCHES else 90,
        size=min(9, 66 * bar_inches),
        weight="bold",
        color="white" if inside and dark else INK,
    )


def _legend(axes: Axes, titles: list[str], colours: list[str], shares: list[float]) -> None:
    """In the empty corner over the first steps, if the bars leave it empty."""
    handles = [Patch(color=colour) for colour in colours]
    corner_is_free = (
        len(titles) <= 5
        and max(shares) < 1.2
        and all(
            bar.get_height() < 45 for bars in axes.containers for bar in bars if bar.get_x() < 1.5
        )
    )
    anchor = (0.0, 0.83) if corner_is_free else (1.0, 1.0)
    axes.legend(
        handles,
        titles,
        title="M x N x K",
        alignment="left",
        loc="upper left",
        bbox_to_anchor=anchor,
    )


def _shades(count: int) -> list[str]:
    """One hue from light to dark, which reads the same to every eye."""
    levels = np.linspace(0.42, 0.95, count) if count > 1 else [0.8]
    return [to_hex(matplotlib.colormaps["Blues"](level)) for level in levels]


def _stacked(name: str) -> str:
    """`05_wgmma_warpspec` as its number over its words."""
    number, _, words = printable(name).partition("_")
    if not number.isdigit():
        return textwrap.fill(printable(name), 12)
    stem, bracket, knobs = words.partition(" (")
    return f"{number}\n{textwrap.fill(stem.replace('_', ' ') + bracket + knobs, 13)}"
