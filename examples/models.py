"""Whole models as users run them, before and after `harness.torch.accelerate`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

from catalogue import WORKLOADS

from harness.comparison.worker import Worker, WorkerError
from harness.report.formats.terminal import print_page
from harness.report.pages.models import models_page
from harness.spec.errors import HarnessError, InputError, MachineError
from harness.storage.files import set_aside
from harness.storage.models import FAILED, MODELS_FILE
from harness.storage.results import OK

Row = dict[str, Any]

_CONDITIONS = ("gpu", "torch", "transformers", "tuning_table")


def main() -> int:
    arguments = _arguments()
    # Compiling takes longest, so each such workload has a process of its own.
    shared = Worker("comparison")
    workers = {
        name: Worker("comparison") if WORKLOADS[name].is_compiled and not arguments.tiny else shared
        for name in arguments.only
    }
    try:
        with tempfile.TemporaryDirectory() as empty:
            if arguments.tiny:
                os.environ["OMP_NUM_THREADS"] = "1"  # or most of the time goes on waking threads
            if not arguments.tune:
                os.environ["GEMM_STAIRCASE_TUNING"] = str(Path(empty, "none.json"))
            return _run(arguments, workers)
    except HarnessError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    finally:
        for worker in workers.values():
            worker.stop()


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder for models.json")
    parser.add_argument(
        "--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="these workloads"
    )
    parser.add_argument("--merge", action="store_true", help="keep the other rows of models.json")
    parser.add_argument(
        "--limit", type=float, default=120, help="seconds to prepare, or to measure, one workload"
    )
    parser.add_argument("--tiny", action="store_true", help="toy sizes on the CPU, with no graphs")
    first = parser.add_mutually_exclusive_group()
    first.add_argument("--record", action="store_true", help="write models-shapes.csv and stop")
    first.add_argument("--tune", action="store_true", help="record and tune before measuring")
    return parser.parse_args()


def _run(arguments: argparse.Namespace, workers: Mapping[str, Worker]) -> int:
    shapes, path = arguments.out / "models-shapes.csv", arguments.out / "models.json"
    first, names = next(iter(workers.values())), list(workers)
    if arguments.record or arguments.tune:
        first.call(arguments.limit * len(names), "record_shapes", names, shapes, arguments.tiny)
        first.stop()  # it has read the tuning table, and holds memory
    if arguments.record:
        return 0
    command = [sys.executable, "-m", "harness", "tune", str(shapes)]
    tuning_failed = arguments.tune and subprocess.run(command).returncode != 0
    machine, failures = _prepare(arguments, workers)
    rows = _earlier_rows(path, machine, names) if arguments.merge and path.exists() else {}
    for index, row in enumerate(_measure(arguments, workers, failures)):
        rows[row["name"]] = row
        if index == 0 and path.exists():
            print(f"the earlier {path} is now {set_aside(path)}", file=sys.stderr)
        in_order = [rows[name] for name in WORKLOADS if name in rows]
        document = {"machine": machine, "rows": in_order, "complete": index == len(names) - 1}
        MODELS_FILE.save(path, document)
    print_page(models_page(path))
    return int(tuning_failed or any(rows[name]["status"] != OK for name in names))


def _prepare(
    arguments: argparse.Namespace, workers: Mapping[str, Worker]
) -> tuple[Row, dict[str, str]]:
    """All workers at once, so that nothing compiles while anything is timed."""
    failures, start = {}, time.perf_counter()

    def prepare(worker: Worker) -> Row:
        if not (machine := worker.call(arguments.limit, "machine", arguments.tiny)):
            raise MachineError("PyTorch sees no GPU: try --tiny")
        for name in (name for name in workers if workers[name] is worker):
            try:
                worker.call(arguments.limit, "prepare", name, arguments.tiny)
            except WorkerError as error:
                failures[name] = str(error)
            print(f"{name}: prepared after {time.perf_counter() - start:.0f} s", file=sys.stderr)
        return machine

    with ThreadPool(len(workers)) as threads:  # which Ctrl-C does not wait for
        machines = threads.map(prepare, dict.fromkeys(workers.values()))
    return machines[0], failures


def _measure(
    arguments: argparse.Namespace, workers: Mapping[str, Worker], failures: Mapping[str, str]
) -> Iterator[Row]:
    # The compiled ones go first, to give their memory back.
    for name in sorted(workers, key=lambda name: not WORKLOADS[name].is_compiled):
        entry, start, failure = WORKLOADS[name], time.perf_counter(), failures.get(name)
        row: Row = {"name": name, "title": name, "status": OK}
        row |= {"mode": entry.mode, "in_mean": entry.in_mean}
        try:
            if not failure:
                row |= workers[name].call(arguments.limit, "measure", name, arguments.tiny)
        except WorkerError as error:
            failure = str(error)
        if failure:
            row |= {"status": FAILED, "detail": failure}
        if entry.is_compiled and not arguments.tiny:
            workers[name].stop()
        print(f"{name}: {row['status']}, in {time.perf_counter() - start:.1f} s", file=sys.stderr)
        yield row


def _earlier_rows(path: Path, machine: Row, names: list[str]) -> dict[str, Row]:
    models_page(path)  # refuses a damaged file, with the cause
    earlier = MODELS_FILE.read(path)
    if changed := [key for key in _CONDITIONS if earlier["machine"][key] != machine[key]]:
        raise InputError(f"{path} was measured with another {changed[0]}: leave out --merge")
    return {r["name"]: r for r in earlier["rows"] if "mode" in r and r["name"] not in names}


if __name__ == "__main__":
    sys.exit(main())
