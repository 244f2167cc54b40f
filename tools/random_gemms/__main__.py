"""Checks seeded random problems of every kind on an H100, and writes reports/random-gemms.json."""

import argparse
import os
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from harness.spec.errors import HarnessError
from tools.random_gemms.variants import LAP, Variant, shares
from tools.random_gemms.workers import Failure, Job, Tally, run
from tools.records import REPORTS, describe_machine, write_record

COMMAND = "python -m tools.random_gemms"
_PRINTED, _PROGRESS_EVERY = 30, 10_000


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        machine = describe_machine()
    except HarnessError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    jobs, started = _jobs(options), time.monotonic()

    def progress(tally: Tally) -> None:
        if (done := tally.judges.total()) % _PROGRESS_EVERY == 0:
            seconds = time.monotonic() - started
            print(f"{done:,} checked, {len(tally.failures):,} failed, {seconds:.0f} s", flush=True)

    tally = run(jobs, min(options.processes, len(jobs)), options.seconds, progress)
    seconds = time.monotonic() - started
    record = summary(options.seed, sum(len(job.indices) for job in jobs), tally)
    _show(record)
    if not options.only:
        write_record(options.out, machine, seconds, record)
    return int(bool(tally.failures) or not record["complete"])


def summary(seed: int, asked: int, tally: Tally) -> dict[str, Any]:
    kinds: Counter[str] = Counter()
    for number, count in tally.variants.items():
        kinds[Variant(seed, number).kind] += count
    return {
        "seed": seed,
        "asked": asked,
        "checked": kinds.total(),
        "complete": kinds.total() == asked,
        "failed": len(tally.failures),
        "variants": len(tally.variants),
        "distinct_kernels": len(tally.kernels),
        "kinds": dict(sorted(kinds.items())),
        "families": dict(sorted(tally.families.items())),
        "judges": dict(sorted(tally.judges.items())),
        "errors": tally.errors,
        "failures": [_described(seed, failure) for failure in sorted(tally.failures)],
    }


def _described(seed: int, failure: Failure) -> dict[str, str]:
    variant = Variant(seed, failure.number)
    try:
        drawn = {"problem": variant.problem(failure.problem).key, "config": str(variant.config)}
    except Exception:  # drawing it is what failed, as the detail says
        drawn = {}
    return {
        "repeat": f"{COMMAND} --seed {seed} --only {failure.number}:{failure.problem}",
        "kind": variant.kind,
        **drawn,
        "status": failure.status,
        "detail": failure.detail,
    }


def _show(record: dict[str, Any]) -> None:
    """The first failure of each variant."""
    firsts = {x["repeat"].partition(":")[0]: x for x in reversed(record["failures"])}
    for failure in list(firsts.values())[-_PRINTED:]:
        print("\n    ".join(failure.values()))
    for error in dict.fromkeys(record["errors"]):
        print(f"error: {error}", file=sys.stderr)
    print(
        f"{record['checked']:,} of {record['asked']:,} problems were checked, on "
        f"{record['distinct_kernels']:,} kernels: {record['failed']:,} failed"
    )


def _jobs(options: argparse.Namespace) -> list[Job]:
    if options.only:
        return [Job(options.seed, n, range(index, index + 1)) for n, index in options.only]
    counts = shares(options.seed, options.variants, options.count)
    jobs = [Job(options.seed, n, range(count)) for n, count in enumerate(counts) if count]
    # An expert layer compiles several kernels, so one that started last would end the run late.
    return sorted(jobs, key=lambda job: not Variant(job.seed, job.number).kind.startswith("moe"))


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def _case(text: str) -> tuple[int, int]:
    number, _, index = text.partition(":")
    if not (number.isdecimal() and index.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} is not VARIANT:PROBLEM, such as 12:40")
    return int(number), int(index)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(COMMAND, description=__doc__, allow_abbrev=False)
    add, cores = parser.add_argument, len(os.sched_getaffinity(0))
    add("--count", type=_positive, default=100_000, help="problems (%(default)s)")
    add("--seed", type=int, default=0)
    add("--variants", type=_positive, default=8 * len(LAP), help="to compile (%(default)s)")
    add("--seconds", type=_positive, default=420, help="after which none starts (%(default)s)")
    add("--processes", type=_positive, default=min(cores, 16))
    add("--only", type=_case, nargs="+", metavar="VARIANT:PROBLEM", help="and write no record")
    add("--out", type=Path, default=REPORTS / "random-gemms.json", help="the record's file")
    return parser


if __name__ == "__main__":
    sys.exit(main())
