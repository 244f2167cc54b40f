"""`report` and `shapes`: a stored file, shown in another form."""

import sys
from argparse import Namespace
from pathlib import Path

from harness.cli.output import is_committed, progress
from harness.report.formats.markup import page_markdown
from harness.report.formats.terminal import print_page
from harness.report.pages.emulated import emulated_page
from harness.report.pages.models import models_page
from harness.report.pages.timeline import timeline_page
from harness.report.render import (
    print_tables,
    write_emulated_reports,
    write_files,
    write_reports,
    write_timeline_reports,
)
from harness.spec.errors import InputError
from harness.storage.emulated import EmulatedLadder
from harness.storage.models import MODELS_FILE
from harness.storage.results import Results
from harness.storage.shapes import ShapeList, read_shapes, shapes_csv
from harness.storage.timeline import Timeline


def report(arguments: Namespace) -> int:
    path, folder = arguments.results, arguments.out or arguments.results.parent
    if Timeline.is_in(path):
        timeline = Timeline.load(path)
        _spare_committed(folder / "timeline.json", path)
        print_page(timeline_page(timeline))
        written = write_timeline_reports(timeline, folder)
    elif EmulatedLadder.is_in(path):
        emulated = EmulatedLadder.load(path)
        _spare_committed(folder / f"{emulated.stem}.json", path)
        print_page(emulated_page(emulated))
        written = write_emulated_reports(emulated, folder)
    elif MODELS_FILE.is_in(path):
        page = models_page(path)
        _spare_committed(folder / path.name, path)
        print_page(page)
        written = write_files(folder, {f"{path.stem}.md": page_markdown(page)})
    else:
        results = Results.load(path)
        _spare_committed(folder / f"{results.kind}.json", path)
        print_tables(results)
        written = write_reports(results, folder)
    progress(f"wrote {', '.join(map(str, written))}")
    return 0


def _spare_committed(source: Path, given: Path) -> None:
    folder = source.parent
    if source.exists() and not source.samefile(given) and is_committed(folder):
        raise InputError(f"the reports in {folder} are drawn from {source}: choose another --out")


def shapes(arguments: Namespace) -> int:
    csv = shapes_csv(read_and_report(arguments.file))
    sys.stdout.buffer.write(csv.encode())  # UTF-8 whatever the locale
    return 0


def read_and_report(path: Path) -> ShapeList:
    shape_list = read_shapes(path, progress)
    for reason, calls in shape_list.skipped.items():
        print(f"skipped {calls:,} call{'s' * (calls != 1)}: {reason}", file=sys.stderr)
    return shape_list
