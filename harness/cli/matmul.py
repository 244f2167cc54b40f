"""`bench`, `tune`, `algos` and `explain`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import cast

from harness.cli.measure import run_and_report
from harness.cli.output import progress
from harness.cli.selection import matmul_problem, require_possible
from harness.cli.stored import read_and_report
from harness.kernels.families import config_from
from harness.lab.isolation.worker import WorkerLostError, in_worker, in_workers
from harness.lab.tuning.bench import SUITE, Bench
from harness.lab.tuning.matmul_provider import explanation
from harness.lab.tuning.tune import list_algorithms, tune_all
from harness.report.formats.table import Table
from harness.report.formats.terminal import print_table
from harness.report.formats.values import duration
from harness.spec import Problem
from harness.spec.aspects.aspect import SINGLE, UNQUANTISED
from harness.spec.errors import InputError
from harness.spec.formats import Numerics
from harness.storage.regime import Regime
from harness.storage.shapes import ShapeList, groupings, layout_note, quantisations
from harness.storage.tuning_table import Tuned, TuningTable, default_path

_COLUMN_FLAGS = ("grouping", "batch", "experts", "top_k", "quantisation", "group_size")


def bench(arguments: Namespace) -> int:
    job = Bench(_shapes(arguments), arguments.command_line, arguments.regime or Regime.BURST)
    return run_and_report(job, arguments)


def tune(arguments: Namespace) -> int:
    for other in arguments.merge:
        progress(f"{other}: {TuningTable(default_path()).merge(other)} entries added or improved")
    if arguments.merge and arguments.shapes is None:
        return 0
    problems = dict.fromkeys(shape.problem for shape in _shapes(arguments).shapes)
    outcomes: dict[Problem, Tuned | None] = {}

    def waiting() -> list[Problem]:
        return [problem for problem in problems if problem not in outcomes]

    for message in in_workers(
        tune_all, waiting, arguments.again, arguments.regime or Regime.SPACED
    ):
        if isinstance(lost := message, WorkerLostError):
            problem, name = cast(tuple[Problem, str], lost.suspect)
            outcomes[problem] = None
            print(f"error: {problem}: {name} {lost.status}: {lost.detail}", file=sys.stderr)
        else:
            problem, tuned, is_new = message
            outcomes[problem] = tuned
            state = f"{tuned.winner} wins" if is_new else "tuned already"
            progress(f"{len(outcomes)}/{len(problems)} {problem}: {state}")
    rows = [_cells(problem, outcomes[problem]) for problem in problems]
    columns = ["problem", "winner", "ours", "cuBLASLt", "our configuration"]
    print_table(Table("Tuned", columns, rows, [f"Stored in {default_path()}."]))
    return int(None in outcomes.values())


def algos(arguments: Namespace) -> int:
    for message in in_worker(list_algorithms, matmul_problem(arguments), arguments.sweep):
        if isinstance(message, Table):
            print_table(message)
        else:
            progress(message)
    return 0


def explain(arguments: Namespace) -> int:
    if arguments.shapes is None:
        print(explanation(_explained(arguments)))
        return 0
    flags = ("size", "shape", "dtype", "epilogue", "fast_accum", "tf32", *_COLUMN_FLAGS)
    if any(getattr(arguments, flag) for flag in flags):
        raise InputError(f"{arguments.shapes} describes its own problems: leave out the flags")
    problems = dict.fromkeys(shape.problem for shape in _listed(arguments.shapes).shapes)
    print("\n\n".join(map(explanation, problems)))
    return 0


def _explained(arguments: Namespace) -> Problem:
    """The flags mean what a shape list's columns do."""
    if arguments.tf32 and arguments.dtype not in (None, "fp32"):
        raise InputError("--tf32 is for fp32: leave out --dtype")
    arguments.dtype = "fp32" if arguments.tf32 else arguments.dtype
    problem = matmul_problem(arguments, will_run=False)
    problem = problem.replace(numerics=Numerics(problem.fast_accum, arguments.tf32))
    flags = (*_COLUMN_FLAGS, "fast_accum")
    cells = {name: str(value) for name in flags if (value := getattr(arguments, name))}
    if "batch" in cells:
        cells.setdefault("grouping", "batched")
    if cells.get("grouping") == "moe":  # which is always gated
        problem = problem.replace(up=None, **{} if arguments.epilogue else {"activation": "silu"})
    return quantisations.quantised(groupings.grouped(problem, cells, is_clamped=False), cells)


def _listed(path: Path) -> ShapeList:
    shape_list = read_and_report(path)
    if not shape_list.shapes:
        raise InputError(f"{path} has no call that we handle: name another file")
    return shape_list


def _shapes(arguments: Namespace) -> ShapeList:
    shape_list = _listed(arguments.shapes or SUITE)
    for shape in shape_list.shapes:
        require_possible(shape.problem)
    return shape_list


def _cells(problem: Problem, tuned: Tuned | None) -> list[str]:
    plain = problem.replace(grouping=SINGLE, quantisation=UNQUANTISED)  # the note names them
    name = ", ".join(filter(None, [str(plain), layout_note(problem)]))
    if tuned is None:
        return [name, "failed", "", "", ""]
    times = (duration(tuned.custom_microseconds), duration(tuned.cublas_microseconds))
    return [name, tuned.winner, *times, str(config_from(tuned.config)) if tuned.config else ""]
