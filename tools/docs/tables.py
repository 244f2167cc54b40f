"""The tables that only the manual shows. An empty page means that there is no measurement."""

from collections.abc import Mapping
from pathlib import Path

from harness.report.formats.table import Page, Table
from harness.report.formats.values import percent, ratio
from harness.report.pages import bench, grouped, models
from harness.report.pages.ablation import experiment_table, results_of
from harness.report.pages.ladder import (
    dtype_names,
    ladder_footer,
    ladders,
    share,
    short_titles,
    stage_cells,
    stage_labels,
)
from harness.report.pages.rows import (
    CUBLAS,
    NO_ROWS,
    PYTORCH,
    TUNED,
    caveats,
    conditions,
    failure_notes,
    footer,
    label,
    problem_name,
    quotient,
)
from harness.storage.models import MODELS_FILE, Models
from harness.storage.results import OK, Results, Row


def stage_page(results: Results, kernel: str) -> Page:
    """One stage over all the problems."""

    def name(row: Row) -> str:
        return problem_name(row) + label(row).removeprefix(kernel)

    records = [
        {"problem": name(row)} | stage_cells(row, gain, results.machine.peak_tflops)
        for ladder in ladders(results)
        for row, gain in zip(ladder.rows, ladder.gains, strict=True)
        if row.kernel == kernel
    ]
    notes = failure_notes((row for row in results.rows if row.kernel == kernel), name)
    return [Table.of("", records, notes), *ladder_footer(results)] if records else []


def headline_page(results: Results) -> Page:
    """Every stage's share of cuBLAS by size, and how the last does against tuned cuBLASLt."""
    problems, stages = ladders(results), stage_labels(results)
    if not stages:
        return [NO_ROWS, *caveats(results)]
    titles = short_titles(problems)
    rows = [[stage, *(_share_cell(ladder.row(stage)) for ladder in problems)] for stage in stages]
    if any(tuned := [percent(share(ladder.row(TUNED))) for ladder in problems]):
        rows.append([TUNED, *tuned])
    outcomes = [
        f"{ratio(row.vs_tuned)} at {title}" + (f" (a {row.verdict})" if row.verdict else "")
        for title, ladder in zip(titles, problems, strict=True)
        if (row := ladder.row(stages[-1])) and row.status == OK and row.vs_tuned is not None
    ]
    sentences = [f"Against {TUNED}, {stages[-1]} runs {', '.join(outcomes)}."] if outcomes else []
    sentences += [f"Measured in {dtype_names(results)} on {conditions(results)}."]
    table = Table("", ["% of cuBLAS", *titles], rows)
    return [table, " ".join(sentences + caveats(results))]


def shares_page(results: Results) -> Page:
    """Every step's share of a copy, with a line for each problem."""
    steps = stage_labels(results)
    records = [
        {"% of a copy": ladder.title}
        | {step: _share_cell(ladder.row(step)) for step in steps}
        | {PYTORCH: percent(share(ladder.row(PYTORCH)))}
        for ladder in ladders(results)
    ]
    return [Table.of("", records) if records else NO_ROWS, *footer(results)]


def shapes_page(results: Results) -> Page:
    body: Page = [bench.shape_table(results, ""), f"{bench.RATIOS} {bench.SHAPE_KEY}"]
    return [*(body if results.rows else [bench.NO_SHAPES]), *bench.bench_footer(results)]


def groups_page(results: Results) -> Page:
    body: Page = [bench.group_table(results, ""), f"{bench.RATIOS} {bench.GROUP_KEY}"]
    return [*(body if results.rows else [bench.NO_SHAPES]), *bench.bench_footer(results)]


def summary_page(results: Results) -> Page:
    """The few columns that the README has room for."""
    kept = ("group", f"vs {TUNED}", f"vs {CUBLAS}", *bench.VERDICTS.values(), "not timed", "worst")
    groups = map(bench.group_cells, bench.groups(results))
    table = Table.of("", [{name: cells[name] for name in kept} for cells in groups])
    key = f"{bench.RATIOS} {bench.GROUP_KEY} {conditions(results)}."
    return [table, key] if results.rows else [bench.NO_SHAPES]


def torch_shapes_page(results: Results) -> Page:
    rows = bench.split(results)[1].rows
    return [grouped.shape_table(rows, ""), grouped.KEY, *footer(results)] if rows else []


def torch_groups_page(results: Results) -> Page:
    rows = bench.split(results)[1].rows
    return [grouped.group_table(rows, ""), grouped.KEY, *footer(results)] if rows else []


def experiment_page(results: Results, experiment: str) -> Page:
    measured = results_of(results, experiment).rows
    return [experiment_table(results, experiment), *caveats(results)] if measured else []


def architectures_page(checkout: Path) -> Page:
    """What `model` found on benchmarks/architectures, in one table."""
    if not (path := checkout / "reports" / "architectures" / "model.json").exists():
        return []
    found = MODELS_FILE.load(path, Models)
    records = [
        {"model": row.title, "speed": ratio(quotient(times.before, times.after))}
        | {"standard error": percent(row.standard_error)}
        | models.reach_cells(row)
        | models.error_cells(row)
        for row in found.rows
        if row.status == OK and (times := row.microseconds)
    ]
    return [
        Table.of("", records),
        " ".join([*models.setup_notes(found), models.REACH, models.ERROR]),
    ]


def machine_page(reports: Mapping[str, Results]) -> Page:
    """Once, whatever all the reports agree on. Then, for each, the rest."""
    facts = {name: machine_facts(results) for name, results in reports.items()}
    first, *others = facts.values()
    shared = {k: v for k, v in first.items() if v and all(other[k] == v for other in others)}
    own = [
        {"report": name} | {k: v for k, v in facts[name].items() if k not in shared}
        for name in reports
    ]
    notes = [f"{name}: {note}" for name, results in reports.items() for note in caveats(results)]
    page = [Table("", ["fact", "in every report"], [list(fact) for fact in shared.items()], notes)]
    return [*page, Table.of("", own)] if others else page


def machine_facts(results: Results) -> dict[str, str]:
    """A fact that was not recorded is empty."""
    machine, rows = results.machine, results.rows
    # NVML averages over a second, which after a burst is mostly rest.
    powers = [row.power_watts for row in rows] if machine.regime == "sustained" else []
    facts = {
        "GPU": machine.gpu,
        "SMs": machine.sms,
        "driver": machine.driver,
        "NVRTC": machine.nvrtc,
        "cuBLAS": machine.cublas,
        "highest SM clock": _span([machine.max_sm_clock_mhz], "MHz"),
        "SM clock after timing": _span([row.sm_clock_mhz for row in rows], "MHz"),
        "memory clock": _span([machine.memory_clock_mhz], "MHz"),
        "power limit": _span([machine.power_limit_watts], "W"),
        "power, over the last second": _span(powers, "W"),
        "data-sheet peak": _span([machine.peak_tflops], "TFLOP/s"),
        "regime": machine.regime,
        "kernel sources": machine.sources,
        "date": machine.date,
        "command": machine.command,
    }
    return {name: str(value or "") for name, value in facts.items()}


def _span(readings: list[float | None], unit: str) -> str:
    known = sorted({round(reading) for reading in readings if reading is not None})
    if not known:
        return ""
    return f"{known[0]} to {known[-1]} {unit}" if len(known) > 1 else f"{known[0]} {unit}"


def _share_cell(row: Row | None) -> str:
    if row is None:
        return ""
    return percent(share(row)) if row.status == OK else row.status
