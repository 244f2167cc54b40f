"""The blocks that the docs can ask for. Each takes the checkout, then the marker's arguments."""

import inspect
from collections.abc import Callable
from pathlib import Path

from harness.report.formats.markup import page_markdown
from harness.report.formats.table import Page, Table
from harness.report.pages.ablation import EXPERIMENTS
from harness.report.pages.ladder import bandwidth_page, ladder_page
from harness.report.pages.models import models_page, models_summary_page
from harness.report.pages.profile import profile_table
from harness.report.render import KINDS
from harness.spec.errors import InputError
from harness.storage.profile import Profile
from harness.storage.results import Results
from harness.storage.stored import StoredFormat
from tools.docs import tables
from tools.docs.batch_invariance import batch_invariance_page
from tools.docs.expert_layer import expert_layer_page
from tools.docs.format_errors import format_errors_page

LESSONS = ("split_k", "epilogue_fusion", "fp8")
NOT_MEASURED = "This has not been measured yet."
_BUDGETS = StoredFormat("record of the budgets", "run `make gpu-test`")


def _headline(checkout: Path) -> Page:
    results = _results(checkout, "ladder")
    return tables.headline_page(results) if results else []


def _ladder(checkout: Path) -> Page:
    return _of_any_report(ladder_page)(checkout, "ladder")


def _stage(checkout: Path, stage: str) -> Page:
    results = _results(checkout, "ladder")
    return tables.stage_page(results, stage) if results else []


def _machine(checkout: Path, reports: str) -> Page:
    found = {name: results for name in reports.split(",") if (results := _results(checkout, name))}
    return tables.machine_page(found) if found else []


def _ncu(checkout: Path, stage: str) -> Page:
    profile = _profile(checkout, stage)
    if profile is None:
        return []
    earlier = [path.name for path in checkout.glob("stages/[0-9]*/") if path.name < stage]
    before = _profile(checkout, max(earlier)) if earlier else None
    comparable = before and (before.problem, before.gpu) == (profile.problem, profile.gpu)
    return [profile_table(profile, before if comparable else None)]


def _of_any_report(page: Callable[[Results], Page]) -> Callable[[Path, str], Page]:
    def block(checkout: Path, report: str) -> Page:
        results = _results(checkout, report)
        return page(results) if results else []

    return block


def _lesson(checkout: Path, kind: str) -> Page:
    if kind not in LESSONS:
        raise InputError(f"unknown lesson {kind!r}: use one of {', '.join(LESSONS)}")
    results = _results(checkout, kind)
    return KINDS[kind].page(results) if results else []


def _ablation(checkout: Path, experiment: str) -> Page:
    return _ablation_of(checkout, "ablation", experiment)


def _ablation_of(checkout: Path, report: str, experiment: str) -> Page:
    if experiment not in EXPERIMENTS:
        raise InputError(f"unknown experiment {experiment!r}: use one of {', '.join(EXPERIMENTS)}")
    results = _results(checkout, report)
    return tables.experiment_page(results, experiment) if results else []


def _of_models(page: Callable[[Path], Page]) -> Callable[[Path], Page]:
    def block(checkout: Path) -> Page:
        path = checkout / "reports" / "models.json"
        return page(path) if path.exists() else []

    return block


def _budgets(checkout: Path) -> Page:
    path = checkout / "reports" / "budgets.json"
    record = _BUDGETS.load(path, dict) if path.exists() else {}
    rows = [
        [test.removeprefix("test_").replace("_", " ").replace("[", " at ").rstrip("]"), figure]
        for test, figure in record.get("measured", {}).items()
    ]
    return [Table("", ["test", "measured"], rows), f"Measured on {record['gpu']}."] if rows else []


# An empty page means that there is no measurement.
BLOCKS: dict[str, Callable[..., Page]] = {
    "ladder-headline": _headline,
    "ladder": _ladder,
    "ladder-of": _of_any_report(ladder_page),
    "stage": _stage,
    "ncu": _ncu,
    "bandwidth": _of_any_report(bandwidth_page),
    "bandwidth-shares": _of_any_report(tables.shares_page),
    "bench": _of_any_report(tables.shapes_page),
    "bench-groups": _of_any_report(tables.groups_page),
    "bench-summary": _of_any_report(tables.summary_page),
    "bench-torch": _of_any_report(tables.torch_shapes_page),
    "bench-torch-groups": _of_any_report(tables.torch_groups_page),
    "lesson": _lesson,
    "ablation": _ablation,
    "ablation-of": _ablation_of,
    "architectures": tables.architectures_page,
    "batch-invariance": batch_invariance_page,
    "budgets": _budgets,
    "expert-layer": expert_layer_page,
    "format-errors": format_errors_page,
    "machine": _machine,
    "models": _of_models(models_page),
    "models-summary": _of_models(models_summary_page),
}


def block_markdown(checkout: Path, request: str) -> str:
    """The text for a marker's `NAME ARGS`."""
    name, *arguments = request.split() or [""]
    if name not in BLOCKS:
        raise InputError(f"unknown block {name!r}: use one of {', '.join(BLOCKS)}")
    wanted = list(inspect.signature(BLOCKS[name]).parameters)[1:]
    if len(arguments) != len(wanted):
        usage = " ".join([name, *map(str.upper, wanted)])
        raise InputError(f"the block {request!r} has the wrong arguments: write {usage!r}")
    return page_markdown(BLOCKS[name](checkout, *arguments) or [NOT_MEASURED])


def _results(checkout: Path, report: str) -> Results | None:
    path = checkout / "reports" / f"{report}.json"
    return Results.load(path) if path.exists() else None


def _profile(checkout: Path, stage: str) -> Profile | None:
    path = checkout / "reports" / "ncu" / f"{stage}.json"
    return Profile.load(path) if path.exists() else None
