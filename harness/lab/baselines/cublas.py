"""What a GEMM is timed against, and the figures that come of it."""

from collections.abc import Sequence
from dataclasses import replace

from harness.gpu.cublaslt import Matmul
from harness.gpu.launcher import Launcher, Runnable
from harness.kernels.building import steps_of
from harness.lab.check.kernels import LabKernels
from harness.lab.timing.buffers import OnOwnArrays, RotatingBuffers
from harness.lab.timing.comparison import AGAIN, SERIAL, Comparison, Ratio, Samples
from harness.lab.timing.provider import Provider
from harness.lab.timing.timer import Timer
from harness.ops.vendor import offers as vendor
from harness.spec import B, D, Problem, Unsupported
from harness.spec.matrix import Matrix
from harness.storage.results import ORDINARY_PRODUCT, Row

CUBLAS, _TUNED = "cuBLAS", "tuned cuBLASLt"


class AgainstCublas(Comparison[Provider]):
    def _baselines(self) -> dict[str, Runnable]:
        stands_in = vendor.why_not_vendor(self._problem) is not None
        ordinary = self._problem.without_aspects() if stands_in else self._problem
        offers = vendor.offers(ordinary, self._device, exact=False, count=vendor.CANDIDATES)
        candidates: list[Runnable] = [offer.run for offer in offers]
        if stands_in:
            buffers = RotatingBuffers(ordinary, self._kernels)
            candidates = [OnOwnArrays(candidate, buffers) for candidate in candidates]
        if self._problem.up:
            candidates += _stacked_candidates(self._problem, self._kernels)
        timer = Timer(
            dict(enumerate(candidates)), self._buffers, self._kernels, regime=self._regime
        )
        best = timer.fastest(timer.finalists())
        route = offers[0].route.name + (", on stacked weights" if best >= len(offers) else "")
        route = ORDINARY_PRODUCT if stands_in else route
        for row in self._rows.values():
            row.baseline = None if route == "cublaslt" else route
        return {CUBLAS: candidates[0], CUBLAS + AGAIN: candidates[0], _TUNED: candidates[best]}

    def _scored(self, row: Row, samples: Samples) -> Row:
        noise, vs_tuned = samples.noise(CUBLAS), Ratio.of(samples[row.kernel], samples[_TUNED])
        return replace(
            row,
            vs_cublas=samples.speed(row.kernel, CUBLAS),
            vs_tuned=vs_tuned.median,
            vs_tuned_low=vs_tuned.low,
            vs_tuned_high=vs_tuned.high,
            noise=noise,
            verdict=vs_tuned.verdict(noise),
            vs_tuned_without_dependent_launch=samples.speed(row.kernel + SERIAL, _TUNED),
            cublas_microseconds=samples.microseconds(CUBLAS),
            tuned_microseconds=samples.microseconds(_TUNED),
            cublas_joules=samples.joules.get(CUBLAS),
            tuned_joules=samples.joules.get(_TUNED),
        )


def _stacked_candidates(problem: Problem, kernels: LabKernels) -> list[Runnable]:
    """A gated product as one GEMM on the two weights stacked. It is for timing only: the stacked
    weights are random data of their own, as if stored that way."""
    if problem.n % 8:
        return []
    m, n, k, device = problem.m, problem.n, problem.k, kernels.device
    weights, sums = Matrix.dense(2 * n, k, problem.dtype), Matrix.dense(m, 2 * n, problem.d.dtype)
    stacked = Problem(m, 2 * n, k, problem.a, weights, sums, numerics=problem.numerics)
    knobs = {"NARROW_SUMS": int(sums.dtype.size == 2), "STACKED": 1}
    finish = Launcher(steps_of("epilogue", problem, device.spec, knobs), device)
    try:
        calls = Matmul(stacked, device).candidates()
    except Unsupported:
        return []
    buffers = RotatingBuffers(stacked, kernels)
    return [_Stacked(call, finish, buffers) for call in calls]


class _Stacked:
    def __init__(self, multiply: Runnable, finish: Runnable, buffers: RotatingBuffers) -> None:
        self._multiply, self._finish, self._buffers = multiply, finish, buffers
        self.workspace_bytes = multiply.workspace_bytes
        self._launches = 0

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        own, self._launches = list(addresses), self._launches + 1
        own[B], own[D] = self._buffers.addresses(self._launches)[B], self._buffers.addresses(0)[D]
        self._multiply(own, stream)
        self._finish([*addresses[:-1], own[D]], stream)
