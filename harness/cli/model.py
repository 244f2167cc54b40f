"""`model`: whether `accelerate` helps a model, from its config alone."""

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing.pool import ThreadPool
from typing import Any

from harness.cli.output import OutputFolder, progress
from harness.comparison.configs import read_config
from harness.comparison.request import Request
from harness.comparison.worker import Worker, WorkerError
from harness.report.formats.markup import page_markdown
from harness.report.formats.terminal import print_page
from harness.report.formats.values import printable
from harness.report.pages.models import models_page
from harness.report.render import write_files
from harness.spec.errors import HarnessError, MachineError
from harness.storage.models import FAILED, MODELS_FILE
from harness.storage.results import OK

Row = dict[str, Any]
Outcome = tuple[Row, int]  # with the exit status that it calls for

_FILE = "model.json"
_MOST_WORKERS = 8
_LIMIT = 600  # seconds for one call of a worker
_PACKAGES = {"torch": "torch>=2.11", "transformers": "transformers==5.17.*"}


def model(arguments: Namespace) -> int:
    folder = OutputFolder(arguments, [_FILE])
    for package, wanted in _PACKAGES.items():
        if not find_spec(package):
            raise MachineError(f"this command needs {package}: run `pip install '{wanted}'`")
    requests, outcomes = _requests(arguments)
    # The configs are here by now, and no model may fetch weights or kernels.
    environment = {"HF_HUB_OFFLINE": "1"} | ({"OMP_NUM_THREADS": "1"} if arguments.tiny else {})
    count = min(len(requests), (os.cpu_count() or 1) // 2, _MOST_WORKERS)
    workers = [Worker("harness.comparison.trial", environment) for _ in range(max(count, 1))]
    turns = [(request, workers[index % len(workers)]) for index, request in enumerate(requests)]

    def save(complete: bool) -> None:
        rows = [row for row, _ in outcomes]
        document = {"machine": machine, "rows": rows, "complete": complete}
        MODELS_FILE.save(folder.claim() / _FILE, document)

    try:
        machine = _prepare(turns, workers, arguments.tiny) | {"command": arguments.command_line}
        for request, worker in turns:
            for row, status in _measure(request, worker, arguments.seconds, len(arguments.names)):
                outcomes.append((row, status))
                progress(printable(f"{row['title']}: {row['status']}"))
                save(complete=False)
    finally:
        for worker in workers:
            worker.stop()
    save(complete=True)
    print_page(page := models_page(folder.path / _FILE))
    (markdown,) = write_files(folder.path, {"model.md": page_markdown(page)})
    progress(f"wrote {folder.path / _FILE}, {markdown}")
    return min((status for _, status in outcomes if status), default=0)


def _requests(arguments: Namespace) -> tuple[list[Request], list[Outcome]]:
    """With a row for each config that cannot be read. If none can, that is an error."""
    options = {
        key: getattr(arguments, key) for key in ("layers", "batch", "tokens", "train", "tiny")
    }
    requests, errors = [], {}
    for name in dict.fromkeys(arguments.names):
        try:
            requests.append(Request(*read_config(name), **options))
        except HarnessError as error:
            errors[name] = error
    if not requests:
        raise next(iter(errors.values()))
    return requests, [_failure(name, error) for name, error in errors.items()]


def _prepare(turns: Sequence[tuple[Request, Worker]], workers: list[Worker], tiny: bool) -> Row:
    """Several workers compile at once, and before anything is timed. Returns the machine."""

    def prepare(worker: Worker) -> Row:
        machine = worker.call(_LIMIT, "machine", tiny)
        for request in (request for request, own in turns if own is worker and len(workers) > 1):
            with suppress(WorkerError):  # if it fails alone too, it is reported then
                worker.call(_LIMIT, "prepare", request)
                worker.call(_LIMIT, "unload")
                progress(printable(f"{request.title}: prepared"))
        return machine

    progress("starting PyTorch")
    with ThreadPool(len(workers)) as threads:  # which Ctrl-C does not wait for
        return threads.map(prepare, workers)[0]


def _measure(request: Request, worker: Worker, seconds: int, models: int) -> Iterator[Outcome]:
    try:
        titles = worker.call(_LIMIT, "titles", request)
    except WorkerError as error:
        if models == 1:  # there is nothing to store
            raise WorkerError(printable(f"{request.title}: {error}"), error.exit_status) from None
        yield _failure(request.title, error)
        return
    for index, title in enumerate(titles):
        try:
            row = worker.call(_LIMIT + seconds, "measure", request, index, seconds)
            yield {"mode": "eager"} | row, int(row["status"] != OK)
        except WorkerError as error:
            yield _failure(title, error)
    if worker.is_running:
        with suppress(WorkerError):  # which ends the process, and frees the memory all the same
            worker.call(_LIMIT, "unload")


def _failure(title: str, error: HarnessError) -> Outcome:
    row = {"title": title, "mode": "eager", "status": FAILED, "detail": str(error)}
    return row, error.exit_status
