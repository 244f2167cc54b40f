"""Runs a kernel once on guarded arrays, and compares every element with the reference."""

import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from harness.emulator.verdict.product import integer_operands
from harness.gpu.launcher import Runnable
from harness.lab.check.bound import Inputs
from harness.lab.check.formats import format_of
from harness.lab.check.guarded import Guarded
from harness.lab.check.kernels import ERASED, LabKernels, Tally
from harness.lab.check.references import reference_for
from harness.lab.check.view import View
from harness.spec import D, Problem, ceil_div
from harness.spec.dtypes import FP32
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand, address_list

Name = TypeVar("Name")
_OUTPUTS = (D, Operand.SCALE_D)


@dataclass(frozen=True)
class Verdict:
    fault: str | None  # what is wrong, or None
    error: float = 0.0  # the worst element's share of its bound
    first_bad: tuple[int, int] | None = None  # None where it wrote to memory that is not D's


class Checker:
    """One problem's arrays. `load` inputs into them, then `check` any number of kernels."""

    def __init__(self, problem: Problem, kernels: LabKernels, fp16_sums: bool = False) -> None:
        self.problem, self._kernels = problem, kernels
        self.arrays = {
            operand: Guarded(matrix, kernels.stream) for operand, matrix in problem.operands.items()
        }
        self._reference = reference_for(problem)(problem, self.arrays, kernels, fp16_sums)

    def load(self, inputs: Inputs) -> None:
        self._inputs, self._checksums = inputs, {}
        integers = integer_operands(self.problem, inputs.seed, inputs.for_peer, with_codes=False)
        for operand, array in self.arrays.items():
            if operand in _OUTPUTS:
                continue
            if operand in integers:
                array.upload(integers[operand])
            else:
                array.buffer.fill(ERASED, self._kernels.stream)
                format_of(self.problem).draw(self._kernels, array.view, inputs, operand)
            self._checksums[operand] = self._kernels.checksum(array.buffer)
        self._comparisons = self._reference.comparisons(inputs, integers)

    def addresses(self, workspace: int = 0) -> list[int]:
        places = {operand: array.address for operand, array in self.arrays.items()}
        return address_list(places, workspace)

    def check(self, runnable: Runnable) -> Verdict:
        stream = self._kernels.stream
        words = ceil_div(runnable.workspace_bytes, FP32.size)
        workspace = Guarded(Matrix.dense(1, words, FP32), stream)
        for output in self._comparisons:
            self.arrays[output].buffer.fill(ERASED, stream)
        runnable(self.addresses(workspace.address), stream.handle)
        verdict = self.judge_output()
        if verdict.fault is None and self._wrote_outside(workspace, workspace.view):
            return Verdict("it wrote outside its workspace")
        return verdict

    def check_afresh(
        self,
        runners: Mapping[Name, Runnable],
        blame: Callable[[Name], None],
        blame_nobody: Callable[[], None],
    ) -> Iterator[tuple[Name, Verdict]]:
        """Checks each on new normal inputs, and then those that passed on new integers.

        The callbacks hear whose doing a hang or a fault would be from then on.
        """
        standing = dict(runners)
        for integers in (False, True):
            blame_nobody()
            self.load(Inputs(random.getrandbits(48), integers))
            self._kernels.stream.synchronize()  # a fault in the reference is not a runner's
            for name, runner in list(standing.items()):
                blame(name)
                verdict = self.check(runner)
                if verdict.fault:
                    del standing[name]
                yield name, verdict
        blame_nobody()

    def judge_output(self) -> Verdict:
        """Judges whatever is in D now, and leaves D erased if it was right."""
        for operand, checksum in self._checksums.items():
            if self._kernels.checksum(self.arrays[operand].buffer) != checksum:
                self.load(self._inputs)  # the next kernel deserves whole inputs
                return Verdict(f"it wrote to its input {operand.name}")
        for output, job in self._comparisons.items():
            tally = self._kernels.compare(job)
            if tally.bad:
                fault = self._describe(output, self._kernels.compare(job, explain=tally.first_bad))
                return Verdict(fault, first_bad=divmod(tally.first_bad, job.got.cols))
            if self._wrote_outside(self.arrays[output], job.got):
                where = "in the padding or the guard bytes round it"
                return Verdict(f"it wrote outside {output.name}, {where}")
        return Verdict(None, tally.worst_share)

    def _wrote_outside(self, array: Guarded, own: View) -> bool:
        self._kernels.erase(own)
        return self._kernels.checksum(array.buffer) != 0

    def _describe(self, output: Operand, tally: Tally) -> str:
        d = self.problem.operands[output]
        place = np.unravel_index(tally.first_bad, [axis.size for axis in d.axes])
        unwritten = f" ({tally.not_a_number:,} NaN or never written)" if tally.not_a_number else ""
        element = f"{output.name}[{', '.join(map(str, place))}]"
        counted = ", counted through the batch," if d.batch else ""
        return (
            f"{tally.bad:,} of {d.size:,} elements are wrong on {self._inputs}"
            f"{unwritten}, within rows {tally.first_row} to {tally.last_row}{counted} and columns "
            f"{tally.first_col} to {tally.last_col}; {element} is "
            f"{tally.got:.6g}, and should be {tally.want:.6g} +- {tally.allowed:.2g}"
        )
