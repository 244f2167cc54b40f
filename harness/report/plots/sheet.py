"""A blank sheet for diagrams, measured in inches from its top left corner."""

from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from harness.report.plots.style import INK, MUTED

MARGIN = 0.25


class Sheet:
    def __init__(self, width: float, height: float, title: str, subtitle: str) -> None:
        self.figure = Figure(figsize=(width, height), facecolor="white")
        FigureCanvasAgg(self.figure)
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        self.axes.set_axis_off()
        self.text(MARGIN, 0.32, title, size=15, weight="bold", ha="left")
        self.text(MARGIN, 0.62, subtitle, color=MUTED, ha="left")

    def text(self, x: float, y: float, text: str, **style: Any) -> None:
        style = {"size": 10, "color": INK, "ha": "center", "va": "center", **style}
        self.axes.text(x, y, text, parse_math=False, **style)

    def box(self, x: float, y: float, width: float, height: float, **style: Any) -> None:
        style.setdefault("edgecolor", "white")
        self.axes.add_patch(Rectangle((x, y), width, height, **style))
