"""The emulator's verdict on a stage, with the cause of a failure."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from harness.compiler.ptx import ptx_of
from harness.emulator import SMALL_H100, Finding, emulate, reference, seeded_inputs
from harness.emulator.program import Array
from harness.emulator.run import require_fit
from harness.emulator.sizes import tile_of
from harness.emulator.verdict.reference import Reference
from harness.lab.diagnosis.cases import Case, Shape
from harness.lab.diagnosis.sweep import compile_for, sweep
from harness.report.pages.diagnosis import ErrorMap
from harness.spec import DeviceSpec, Problem
from harness.spec.errors import InputError
from harness.spec.program import Step
from harness.stage import Stage


@dataclass(frozen=True)
class EmulatedFailure:
    smallest: Case
    case: Case  # that the findings are of
    findings: Sequence[Finding]
    picture: ErrorMap | None


def check_in_emulator(
    stage: Stage,
    cases: Sequence[Case],
    witness: Shape | None = None,
    device: DeviceSpec = SMALL_H100,
) -> EmulatedFailure | str:
    """The first failure, or else what passed. Each run has its own seed, and every other one has
    integer inputs.

    A wrong result is explained on normal inputs and at the `witness` shape, if it fails there too:
    a few small integers have too many explanations. The usual layout goes first, so that an odd
    one is named only where it matters.
    """
    seeds = count(1)

    def plan(problem: Problem) -> list[Step]:
        return stage.steps(problem, device)

    def plan_with_ptx(problem: Problem) -> list[Step]:
        for step in (steps := plan(problem)):
            ptx_of(step.kernel)
        return steps

    def attempt(case: Case, steps: list[Step]) -> EmulatedFailure | None:
        seed = 0 if case.shape == witness else next(seeds)
        failure = _failure(case, steps, seed, device)
        larger = replace(case, shape=witness or case.shape)
        if failure and failure.picture and (seed % 2 or larger != case):
            for other in dict.fromkeys([Case(case.like, witness) if witness else larger, larger]):
                with suppress(InputError):
                    if clearer := _failure(other, plan(other.problem), 0, device):
                        return replace(clearer, smallest=case)
        return failure

    compile_for(cases, plan_with_ptx)
    return sweep(cases, plan, attempt, "in the emulator")


def _failure(
    case: Case, steps: list[Step], seed: int, device: DeviceSpec
) -> EmulatedFailure | None:
    problem = case.problem
    require_fit(steps, problem)
    inputs = seeded_inputs(problem, seed, integers=seed % 2 == 1)
    result = emulate(steps, problem, inputs, seed, device)
    if not result.findings:
        return None
    picture = None
    if result.finished:
        tile = tile_of(steps[0].kernel) if steps else None
        picture = _error_map(str(case), result.output, reference(problem, inputs), tile)
    return EmulatedFailure(case, case, result.findings, picture)


def _error_map(
    title: str, output: Array, right: Reference, tile: tuple[int, int] | None
) -> ErrorMap:
    """Of the first matrix of a batch that is wrong."""
    with np.errstate(invalid="ignore"):
        wrong = right.wrong(output)
        index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)[:-2]))
        got = output[index].astype(np.float64)
        error = np.where(np.isfinite(got), abs(got - right.want[index]), np.inf)
    bits, title = (
        output[index].view(f"u{output.itemsize}"),
        f"{title}, D{list(index)}" if index else title,
    )
    return ErrorMap(title, np.where(wrong[index], error, 0), bits == np.iinfo(bits.dtype).max, tile)
