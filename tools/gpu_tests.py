#!/usr/bin/env python3
"""Runs tests/gpu on an H100, and records the outcome in reports/gpu-tests.json.

Other arguments go to pytest. A run that leaves any test out is not recorded. Nor is one of code
that reports/fingerprint.json does not describe, since the record names that fingerprint.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # the package need not be installed

from harness.lab.timing.sources import FINGERPRINT, fingerprint_digest, kernel_sources_hash  # noqa: E402
from harness.spec.device import H100  # noqa: E402
from harness.spec.errors import MachineError  # noqa: E402
from harness.storage.files import write_atomically  # noqa: E402
from tools.records import REPORTS, describe_machine, write_record  # noqa: E402

RECORD = Path("reports", "gpu-tests.json")
# As `testpaths`, so that a file named on the command line replaces the folder.
PYTEST = [sys.executable, "-m", "pytest", "-o", "testpaths=tests/gpu"]
CHECK_FINGERPRINT = [sys.executable, str(ROOT / "tools" / "fingerprint.py"), "--check"]
WORKERS = min(14, os.cpu_count() or 1)  # most of the time goes on starting processes
# The workers fill the cores already, and the idle threads of NumPy's and PyTorch's pools spin.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
INTERRUPTED, BAD_USAGE, NONE_SELECTED = 2, 4, 5  # pytest's exit statuses

Outcomes = dict[str, str]  # such as "test_stages.test_matches[01-fp16]": "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("-m", dest="markers", default="gpu", help="as pytest's")
    parser.add_argument("--failed", action="store_true", help="run the record's failures again")
    options, arguments = parser.parse_known_args()
    try:
        machine = describe_machine()
    except MachineError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    if options.failed:
        return run_failures_again(machine, arguments)
    return run_and_record(machine, options.markers, arguments)


def run_and_record(machine: dict[str, str], markers: str, arguments: list[str]) -> int:
    sources, started = kernel_sources_hash(), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="gemm-staircase-") as scratch:
        statuses, outcomes = run_tests(markers, arguments, Path(scratch))
        measured = {"measured": read_measurements(Path(scratch))}
        slowest = {"slowest": read_slowest(Path(scratch))}
    seconds = time.monotonic() - started
    status = 0 if statuses - {NONE_SELECTED} == {0} else 2 if BAD_USAGE in statuses else 1
    expected = every_test()
    if not expected or not expected <= outcomes.keys():
        print(f"{RECORD} is not written: not every test ran", file=sys.stderr)
    elif subprocess.run(CHECK_FINGERPRINT).returncode:
        print(f"{RECORD} is not written: {FINGERPRINT.name} is not of this code", file=sys.stderr)
    elif sources != kernel_sources_hash():
        print(f"{RECORD} is not written: the sources changed during the run", file=sys.stderr)
    else:
        document = record(machine, fingerprint_digest(), seconds, outcomes) | measured | slowest
        write_atomically(ROOT / RECORD, as_text(document).encode())
        counts = ", ".join(f"{count} {outcome}" for outcome, count in document["counts"].items())
        print(f"{RECORD}: {counts} in {seconds:.0f} s")
        if machine["gpu"] == H100.name:  # any Hopper can test, but the manual's times are an H100's
            write_record(REPORTS / "budgets.json", machine, seconds, measured)
    return status


def run_failures_again(machine: dict[str, str], arguments: list[str]) -> int:
    """After a fault in a test, which can fail many others in its process. The record says so."""
    document = json.loads((ROOT / RECORD).read_text())
    same = machine | {"fingerprint": fingerprint_digest()}
    if not same.items() <= document.items() or subprocess.run(CHECK_FINGERPRINT).returncode:
        print(f"error: {RECORD} is of other kernels or another GPU: run all", file=sys.stderr)
        return 1
    failed = [name for name, counts in document["tests"].items() if "failed" in counts]
    if not failed:
        return 0
    modules = (name.rpartition(".") for name in failed)
    nodes = [f"tests/gpu/{module.replace('.', '/')}.py::{test}" for module, _, test in modules]
    with tempfile.TemporaryDirectory(prefix="gemm-staircase-") as scratch:
        _, outcomes = run_tests("gpu", [*arguments, *nodes], Path(scratch))
    again = record(machine, same["fingerprint"], 0, outcomes)["tests"]
    if any(again[name].total() != sum(document["tests"][name].values()) for name in failed):
        print(f"{RECORD} is not written: not every test ran", file=sys.stderr)
        return 1
    document["tests"] |= again
    for outcome in document["counts"]:
        document["counts"][outcome] = sum(x.get(outcome, 0) for x in document["tests"].values())
    document["run_again"] = sorted({*document.get("run_again", ()), *failed})
    write_atomically(ROOT / RECORD, as_text(document).encode())
    print(f"{RECORD}: {document['counts']}")
    return int(document["counts"]["failed"] > 0)


def run_tests(markers: str, arguments: list[str], scratch: Path) -> tuple[set[int], Outcomes]:
    """First the tests that can share the GPU, then those that cannot."""
    environment = {"GEMM_STAIRCASE_CACHE": str(scratch / "cache"), **os.environ}
    # Slow tests are neighbours, and the default would hand a run of them to one worker.
    together = ["-n", str(WORKERS), "--dist", "worksteal", *arguments]
    alone = [*arguments, "-n", "0"]
    if find_spec("xdist") is None:
        print("pytest-xdist is missing, so the tests run one at a time", file=sys.stderr)
        together = alone = arguments
    statuses: set[int] = set()
    outcomes: Outcomes = {}
    phases = [("not exclusive", together, ONE_THREAD), ("exclusive", alone, {})]
    for group, options, limits in phases:
        report = scratch / f"{group}.xml"
        selection = ["-m", f"gpu and ({markers}) and {group}", f"--junitxml={report}"]
        selection += ["-o", "junit_family=xunit1"]  # which keeps what a test records
        command = [*PYTEST, *options, *selection]
        statuses.add(subprocess.run(command, cwd=ROOT, env=environment | limits).returncode)
        if report.is_file():
            outcomes |= read_outcomes(report)
        if statuses & {INTERRUPTED, BAD_USAGE}:
            break
    return statuses, outcomes


def every_test() -> set[str]:
    """What a full run holds, whatever narrowed this one. Empty if the tests do not even load."""
    command = [*PYTEST, "--collect-only", "-q"]
    environment = os.environ | {"PYTEST_ADDOPTS": ""}
    listing = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    names = set()
    for line in listing.stdout.splitlines() if listing.returncode == 0 else []:
        if line.startswith("tests/gpu/") and "::" in line:
            function, bracket, parameters = line.removeprefix("tests/gpu/").partition("[")
            dotted = function.replace(".py::", ".").replace("::", ".").replace("/", ".")
            names.add(dotted + bracket + parameters)
    return names


def read_outcomes(report: Path) -> Outcomes:
    outcomes: Outcomes = {}
    for case in ElementTree.parse(report).iter("testcase"):
        if "name" not in case.attrib:  # a test that was interrupted
            continue
        name = f"{case.get('classname')}.{case.get('name')}".lstrip(".").removeprefix("tests.gpu.")
        tags = {child.tag for child in case}
        if tags & {"failure", "error"}:
            outcomes[name] = "failed"
        else:
            outcomes.setdefault(name, "skipped" if "skipped" in tags else "passed")
    return outcomes


def read_measurements(scratch: Path) -> dict[str, str]:
    """The figures that the tests of budgets recorded."""
    return {
        case.attrib["name"]: figure.attrib["value"]
        for report in sorted(scratch.glob("*.xml"))
        for case in ElementTree.parse(report).iter("testcase")
        for figure in case.iter("property")
    }


def read_slowest(scratch: Path) -> dict[str, dict[str, int]]:
    """In each of the two phases, the seconds of the functions that took the longest."""
    slowest = {}
    for report in sorted(scratch.glob("*.xml")):
        seconds: dict[str, float] = defaultdict(float)
        for case in ElementTree.parse(report).iter("testcase"):
            seconds[case.get("name", "").partition("[")[0]] += float(case.get("time", 0))
        names = sorted(seconds, key=seconds.__getitem__, reverse=True)[:8]
        slowest[report.stem] = {name: round(seconds[name]) for name in names}
    return slowest


def record(
    machine: dict[str, str], fingerprint: str, seconds: float, outcomes: Outcomes
) -> dict[str, Any]:
    functions: dict[str, Counter[str]] = defaultdict(Counter)
    for name, outcome in sorted(outcomes.items()):
        functions[name.partition("[")[0]][outcome] += 1
    totals = Counter(outcomes.values())
    return {
        "format": 1,
        "date": datetime.now(UTC).date().isoformat(),
        **machine,
        "fingerprint": fingerprint,
        "counts": {outcome: totals[outcome] for outcome in ("passed", "failed", "skipped")},
        "seconds": round(seconds, 1),
        "tests": functions,
    }


def as_text(document: dict[str, Any]) -> str:
    """JSON with one line for each test function, so that a diff of two records is readable."""

    def lines(values: dict[str, Any], indent: str) -> str:
        return ",\n".join(f"{indent}{json.dumps(k)}: {json.dumps(v)}" for k, v in values.items())

    head = lines({key: value for key, value in document.items() if key != "tests"}, " ")
    return f'{{\n{head},\n "tests": {{\n{lines(document["tests"], "  ")}\n }}\n}}\n'


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
