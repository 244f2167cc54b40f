"""Runs every kernel under memcheck, racecheck and synccheck, and writes reports/sanitizers.json."""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.compiler.build import in_parallel
from harness.gpu.device import current_device
from harness.lab.diagnosis.sanitizer import SANITIZER, sanitize
from harness.lab.isolation.tools import require_tool
from harness.spec import DeviceSpec
from harness.spec.errors import HarnessError
from harness.spec.program import Step
from harness.stage import KERNELS
from tools.records import REPORTS, describe_machine, write_record
from tools.sanitizer_cases import Case, cases


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m tools.sanitize", description=__doc__)
    add = parser.add_argument
    add("--seconds", type=int, default=180, help="for the three tools together (%(default)s)")
    add("--only", metavar="TEXT", help="the kinds or kernels with this text, and write no record")
    add("--out", type=Path, default=REPORTS / "sanitizers.json", help="the record's file")
    options, started = parser.parse_args(arguments), time.monotonic()
    chosen = [x for x in cases() if (options.only or "") in f"{x.kind} {x.provider.name}"]
    if not chosen:
        parser.error(f"no kind or kernel has {options.only!r} in its name")
    try:
        machine = describe_machine()
        require_tool(SANITIZER)
        record = checked(chosen, current_device().spec, options.seconds)
    except HarnessError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    if not options.only:
        record["reports"] += [f"{name} was never launched" for name in missing(record["kernels"])]
        write_record(options.out, machine, time.monotonic() - started, record)
    print(*record["reports"], f"{len(chosen)} cases: {len(record['reports'])} reports", sep="\n")
    return int(bool(record["reports"]))


def checked(chosen: Sequence[Case], device: DeviceSpec, seconds: float) -> dict[str, Any]:
    """A case that cannot be planned is a report, and the others still run."""
    plans = in_parallel(lambda case: case.provider.steps(case.problem, device), chosen)
    ready, reports, kernels = [], [], Counter[str]()
    for case, steps in zip(chosen, plans, strict=True):
        if isinstance(steps, HarnessError):
            reports.append(f"{case.provider.name} on {case.problem} has no plan: {steps}")
        else:
            ready.append(case)
            kernels.update(map(_name, steps))
    found = sanitize([(case.provider, case.problem) for case in ready], device, seconds)
    return {
        "cases": len(ready),
        "kinds": dict(sorted(Counter(case.kind for case in ready).items())),
        "kernels": dict(sorted(kernels.items())),
        "reports": [*reports, *map(str, found)],
    }


def missing(launched: Sequence[str]) -> list[str]:
    """Of the production kernels."""
    return sorted({_folder(source) for source in KERNELS.rglob("kernel.cu")} - set(launched))


def _name(step: Step) -> str:
    assert step.kernel.recipe
    return _folder(step.kernel.recipe.source)


def _folder(source: Path) -> str:
    return source.resolve().parent.relative_to(REPORTS.parent).as_posix()


if __name__ == "__main__":
    sys.exit(main())
