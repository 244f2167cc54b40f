"""What the user's tuning table has for a problem, as far as this release can use it."""

import warnings
from dataclasses import replace
from functools import cache

from harness.compiler import nvrtc
from harness.gpu import cublaslt
from harness.kernels.families import config_from
from harness.kernels.repacking import after_repacking
from harness.ops.select.ranking import is_candidate
from harness.spec import DeviceSpec, Problem
from harness.storage.tuning_table import Environment, Tuned, TuningTable, default_path, has_table

_table_at = cache(TuningTable)


def user_table() -> TuningTable:
    return _table_at(default_path())


def environment_of(device: DeviceSpec) -> Environment:
    return Environment(device.name, ".".join(map(str, nvrtc.version())), cublaslt.version())


def tuned_for(problem: Problem, device: DeviceSpec) -> Tuned | None:
    if not has_table():  # and so a user who never tunes need never load cuBLASLt
        return None
    table, environment = user_table(), environment_of(device)
    if problem.preactivation:  # no shape list names it, and the same tiles serve training
        problem = problem.replace(preactivation=None)
    if (tuned := table.lookup(environment, problem.key)) is None:
        if table.has(problem.key):
            # The same text for every problem, so that Python shows it once.
            text = "has entries from another GPU, which are not used: run `python -m harness tune`"
            warnings.warn(f"{table.path} {text}", stacklevel=1)
        return (
            None
            if (simpler := stand_in(problem)) == problem
            else _borrowed(problem, simpler, device)
        )
    if tuned.algorithm and len(bytes.fromhex(tuned.algorithm)) != cublaslt.ALGORITHM_BYTES:
        warn_of_entry(problem, f"an algorithm that is not {cublaslt.ALGORITHM_BYTES} bytes")
        tuned = replace(tuned, algorithm=None)
    if tuned.config and (flaw := _flaw_in(tuned.config, problem, device)):
        warn_of_entry(problem, f"a configuration that does not exist ({flaw})")
        tuned = replace(tuned, config=None, custom_microseconds=None)
    return tuned


def stand_in(problem: Problem) -> Problem:
    """A fused product without what no shape list names, which seldom changes the best tile."""
    of_gradient = {"sums": None, "up_sums": None, "grad_up": None}
    return problem.replace(c=None, alpha=1.0, preactivation=None, **of_gradient)


def _borrowed(problem: Problem, simpler: Problem, device: DeviceSpec) -> Tuned | None:
    """Only a win of ours carries over: cuBLASLt would run another kernel."""
    tuned = tuned_for(simpler, device)
    if not (tuned and tuned.config and tuned.winner == "custom"):
        return None
    return None if _flaw_in(tuned.config, problem, device) else replace(tuned, algorithm=None)


def is_tuned_alike_in_range(problem: Problem) -> bool:
    """Whether every M in its range gets the same entry, or none."""
    if not has_table():
        return True
    return all(len(user_table().keys_in_range(x.key)) <= 1 for x in (problem, stand_in(problem)))


def _flaw_in(stored: dict[str, int | str], problem: Problem, device: DeviceSpec) -> str | None:
    try:
        config = config_from(stored)
    except ValueError as error:
        return str(error)
    return None if is_candidate(config, after_repacking(problem), device) else str(config)


def warn_of_entry(problem: Problem, what: str) -> None:
    warnings.warn(
        f"{default_path()} has {what} for {problem}, which is passed over: run "
        "`python -m harness tune --again`",
        stacklevel=1,
    )


def stored_algorithm(tuned: Tuned | None) -> cublaslt.Algorithm | None:
    if tuned is None or tuned.algorithm is None:
        return None
    return cublaslt.Algorithm(bytes.fromhex(tuned.algorithm), tuned.algorithm_workspace_bytes, 0)
