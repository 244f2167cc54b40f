"""Each stage's share of the baseline: a panel for each type and epilogue, a bar for each shape."""

import textwrap

from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from harness.report.formats.values import printable
from harness.report.pages.ladder import dtype_names, ladders, share, stage_labels
from harness.report.pages.rows import CUBLAS, PYTORCH, TUNED, grouped, variant
from harness.report.plots import style
from harness.spec import ceil_div
from harness.storage.results import OK, Results, Row

_GROUP = 0.86  # of the distance between two stages
_BAR_INCHES = 0.36  # room for three digits
_PANEL_INCHES, _GAP_INCHES = 3.8, 1.1
_PALE = "#f9e3d3"


def draw(results: Results) -> Figure:
    problems, names = ladders(results), stage_labels(results)
    title = f"{dtype_names(results)} GEMM against cuBLAS, stage by stage".strip()
    baseline, rival = CUBLAS, TUNED
    if results.kind != "ladder":
        title = f"{results.kind.replace('_', ' ').capitalize()} against a copy"
        title += ", step by step" if len(names) > 1 else ""
        baseline, rival = "a copy", PYTORCH
    if not any(map(share, results.rows)):
        return style.empty_figure(title, results)
    names += [rival] if any(share(problem.row(rival)) for problem in problems) else []
    highest = max(share(problem.row(name)) or 0 for problem in problems for name in names)
    ticks = [_stacked(f"{name} (production)" if name == results.kind else name) for name in names]
    shapes = list(dict.fromkeys(row.shape for row in results.rows))
    colours = dict(zip(shapes, style.shades(len(shapes)), strict=True))
    panels = grouped(problems, lambda problem: variant(problem.first))

    columns, rows = min(len(panels), 2), ceil_div(len(panels), 2)
    width = columns * len(names) * max(1.1, len(shapes) * _BAR_INCHES / _GROUP)
    height = rows * (_PANEL_INCHES + _GAP_INCHES) - _GAP_INCHES
    figure = style.results_figure(title, results, min(max(width, 6), 18), height, gap=0.3)
    figure.subplots_adjust(hspace=_GAP_INCHES / _PANEL_INCHES, wspace=0.05)
    for index, (heading, members) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, index + 1, ylim=(0, 108 * max(1, highest)))
        heading = "" if title.startswith(f"{heading} GEMM") else heading
        _frame(axes, heading, ticks, "" if index % 2 else f"speed, as a share of {baseline}")
        step = min(_GROUP / len(members), 0.5)
        for number, problem in enumerate(members):
            offset = (number - (len(members) - 1) / 2) * step
            for place, name in enumerate(names):
                if row := problem.row(name):
                    colour = _PALE if name == rival else colours[row.shape]
                    _bar(axes, row, place + offset, step, colour)
    handles = [Patch(color=colour, label=shape) for shape, colour in colours.items()]
    style.legend_below(figure, [*handles, Line2D([], [], label=baseline, **style.BASELINE)], 0.65)
    return figure


def _frame(axes: Axes, heading: str, ticks: list[str], ylabel: str) -> None:
    axes.set(xlim=(-0.55, len(ticks) - 0.45), ylabel=ylabel)
    axes.set_title(printable(heading), loc="left", size=11.5, weight="bold")
    axes.axhline(100, **style.BASELINE)
    axes.set_xticks(range(len(ticks)), ticks)
    axes.tick_params(axis="x", length=0, pad=6)
    axes.tick_params(labelleft=bool(ylabel))
    axes.yaxis.set_major_formatter(PercentFormatter(decimals=0))


def _bar(axes: Axes, row: Row, x: float, step: float, colour: str) -> None:
    if row.status != OK:
        status = printable(row.status)
        axes.text(x, 2, status, rotation=90, ha="center", va="bottom", size=8.5, color=style.MUTED)
    if not (height := 100 * (share(row) or 0)):
        return
    axes.bar(x, height, 0.94 * step, color=colour)
    if colour == _PALE:  # and capped in another colour: it is a baseline, not one more step
        axes.hlines(height, x - 0.47 * step, x + 0.47 * step, color=style.ACCENT, lw=2.5)
    # The figure goes inside a tall bar, where the line at 100% cannot cross it.
    inside, (left, right) = height > 0.15 * axes.get_ylim()[1], axes.get_xlim()
    bar_inches = step / (right - left) * axes.bbox.width / axes.figure.dpi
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
        color="white" if inside and sum(to_rgb(colour)) < 1.6 else style.INK,
    )


def _stacked(name: str) -> str:
    """`05_wgmma_warpspec` as its number over its words."""
    number, _, words = printable(name).partition("_")
    if not number.isdigit():
        return textwrap.fill(printable(name), 12)
    stem, bracket, knobs = words.partition(" (")
    return f"{number}\n{textwrap.fill(stem.replace('_', ' ') + bracket + knobs, 13)}"
