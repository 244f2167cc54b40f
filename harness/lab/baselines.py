"""What a kernel is timed against, and the figures that come of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import TypeVar

from harness.gpu.cublaslt import Matmul
from harness.gpu.launcher import Runnable
from harness.lab.check.kernels import LabKernels
from harness.lab.ratios import Ratio
from harness.lab.rotation import Rotation
from harness.lab.timing import Race
from harness.spec.problem import Problem
from harness.spec.results import Row

CUBLAS, CUBLAS_AGAIN, TUNED = "cuBLAS", "cuBLAS again", "tuned cuBLASLt"
_FINALISTS, _FINAL_ROUNDS = 4, 5

Candidate = TypeVar("Candidate", bound=Runnable)


def fastest(
    candidates: Sequence[Candidate],
    rotation: Rotation,
    kernels: LabKernels,
    sustained: bool = False,
) -> Candidate:
    """Two rounds for all, then more for the leaders. The winner must then be timed afresh."""
    for keep, steady, rounds in (
        (_FINALISTS, False, 2),
        (1, sustained, 1 if sustained else _FINAL_ROUNDS),
    ):
        if len(candidates) > keep:
            samples = Race(dict(enumerate(candidates)), rotation, kernels).run(steady, rounds)
            ranked = sorted((median(times), index) for index, times in samples.items())
            candidates = [candidates[index] for _, index in ranked[:keep]]
    return candidates[0]


class CublasBaselines:
    def __init__(
        self, problem: Problem, rotation: Rotation, kernels: LabKernels, sustained: bool
    ) -> None:
        candidates = Matmul(problem, kernels.device).candidates()
        tuned = fastest(candidates, rotation, kernels, sustained)
        self.entrants: dict[str, Runnable] = {
            CUBLAS: candidates[0],
            CUBLAS_AGAIN: candidates[0],
            TUNED: tuned,
        }

    @staticmethod
    def scored(
        row: Row,
        ours: Sequence[float],
        without_dependent_launch: Sequence[float] | None,
        samples: Mapping[str, Sequence[float]],
    ) -> Row:
        noise = Ratio.of(samples[CUBLAS_AGAIN], samples[CUBLAS]).distance_from_one
        vs_tuned = Ratio.of(ours, samples[TUNED])
        serial = None
        if without_dependent_launch:
            serial = Ratio.of(without_dependent_launch, samples[TUNED]).median
        return replace(
            row,
            vs_cublas=Ratio.of(ours, samples[CUBLAS]).median,
            vs_tuned=vs_tuned.median,
            vs_tuned_low=vs_tuned.low,
            vs_tuned_high=vs_tuned.high,
            noise=noise,
            verdict=vs_tuned.verdict(noise),
            vs_tuned_without_dependent_launch=serial,
            cublas_microseconds=median(samples[CUBLAS]),
            tuned_microseconds=median(samples[TUNED]),
        )
