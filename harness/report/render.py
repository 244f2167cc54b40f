"""Prints and writes the reports of a results file, a timeline or a check."""

import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from harness.report.formats.markup import page_html, page_markdown
from harness.report.formats.spreadsheet import holds_other_data, rows_csv
from harness.report.formats.table import Page
from harness.report.formats.terminal import print_page
from harness.report.pages import ablation, bench, diagnosis, ladder, lessons
from harness.report.pages.emulated import emulated_page
from harness.report.pages.timeline import timeline_page
from harness.spec.errors import InputError
from harness.storage.emulated import EmulatedLadder
from harness.storage.files import set_aside, write_atomically
from harness.storage.results import Results
from harness.storage.timeline import Timeline


class Kind(NamedTuple):
    page: Callable[[Results], Page]
    plots: Mapping[str, str]  # what follows the kind in a file's name -> what `_png` draws it with
    html_title: str | None = None  # None for a kind that has no web page


_BANDWIDTH = Kind(ladder.bandwidth_page, {"": "staircase:draw"})
KINDS = {
    "ladder": Kind(
        ladder.ladder_page,
        {
            "": "staircase:draw",
            "_by_size": "lines:draw_by_size",
            "_roofline": "lines:draw_roofline",
        },
    ),
    "bench": Kind(
        bench.bench_page,
        {"": "bench:draw_groups", "_shapes": "bench:draw_shapes"},
        html_title="matmul, shape by shape",
    ),
    **dict.fromkeys(["bias_add", "transpose", "repack", "quantize"], _BANDWIDTH),
    "split_k": Kind(lessons.split_k_page, {"": "variants:draw_split_k"}),
    "epilogue_fusion": Kind(lessons.fusion_page, {"": "variants:draw_fusion"}),
    "fp8": Kind(lessons.fp8_page, {"": "fp8:draw"}),
    "ablation": Kind(ablation.ablation_page, {}),  # it has a plot for each experiment that ran
}


def print_tables(results: Results) -> None:
    print_page(_kind(results.kind).page(results))


def write_reports(results: Results, folder: Path) -> list[Path]:
    """Writes every file even with nothing to show, so that none is left from an earlier run.

    The plot of an experiment that was not run is removed instead.
    """
    kind, stem = _kind(results.kind), results.kind
    page, absent = kind.page(results), []
    plots = {f"{stem}{suffix}.png": _png(draw, results) for suffix, draw in kind.plots.items()}
    for experiment in ablation.EXPERIMENTS if stem == "ablation" else ():
        if (part := ablation.results_of(results, experiment)).rows:
            plots[f"{stem}_{experiment}.png"] = _png("variants:draw_ablation", part)
        else:
            absent.append(f"{stem}_{experiment}.png")
    texts = {f"{stem}.csv": rows_csv(results.rows), f"{stem}.md": page_markdown(page)}
    files: dict[str, str | bytes] = {**texts, **plots}
    if kind.html_title:
        files[f"{stem}.html"] = page_html(kind.html_title, page, plots)
    if holds_other_data(sheet := folder / f"{stem}.csv"):  # a shape list called bench.csv
        print(f"the earlier {sheet} is now {set_aside(sheet)}", file=sys.stderr)
    return write_files(folder, files, stale=absent)


def write_timeline_reports(timeline: Timeline, folder: Path) -> list[Path]:
    text, picture = page_markdown(timeline_page(timeline)), _png("timeline:draw", timeline)
    return write_files(folder, {"timeline.md": text, "timeline.png": picture})


def write_emulated_reports(emulated: EmulatedLadder, folder: Path) -> list[Path]:
    text, picture = page_markdown(emulated_page(emulated)), _png("emulated:draw", emulated)
    return write_files(folder, {f"{emulated.stem}.md": text, f"{emulated.stem}.png": picture})


def write_outcome(outcome: diagnosis.Outcome, folder: Path) -> list[Path]:
    files: dict[str, str | bytes] = {diagnosis.TEXT: f"{diagnosis.outcome_text(outcome)}\n"}
    if outcome.picture:
        files[diagnosis.PICTURE] = _png("error_map:draw", outcome)
    return write_files(folder, files)


def _png(draw: str, subject: object) -> bytes:
    """Loads `module:function` of plots/ only now: matplotlib would slow every command's start."""
    png = resolve_name("harness.report.plots.style:png")
    return png(resolve_name(f"harness.report.plots.{draw}"), subject)


def _kind(name: str) -> Kind:
    if name not in KINDS:
        raise InputError(
            f"cannot report results of kind {name!r}, only {', '.join(KINDS)}: "
            "name another file, or upgrade gemm-staircase"
        )
    return KINDS[name]


def write_files(
    folder: Path, files: Mapping[str, str | bytes], stale: Iterable[str] = ()
) -> list[Path]:
    """Also removes the `stale` names, which an earlier run may have left."""
    try:
        for name, contents in files.items():
            data = contents.encode() if isinstance(contents, str) else contents
            write_atomically(folder / name, data)
        for name in stale:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write to {folder} ({error.strerror}): choose another folder with --out"
        ) from None
    return [folder / name for name in files]
