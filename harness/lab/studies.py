"""The comparisons that a stage asks for with `STUDY`, and others that are no ladder of stages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.gpu.device import current_device
from harness.gpu.launcher import Launcher
from harness.gpu.memory import Buffer
from harness.kernels.conversions import quantising
from harness.lab.baselines.copy import AgainstCopy
from harness.lab.check.checker import Checker
from harness.lab.isolation.worker import Channel
from harness.lab.series import Ladder, Series
from harness.lab.timing.comparison import Comparison, Samples
from harness.lab.timing.provider import Case, Provider, time_limit
from harness.spec import A, B, D, DeviceSpec, Problem, ceil_div
from harness.spec.aspects.block_scales import BLOCK
from harness.spec.dtypes import E4M3, FP32, numpy_dtype_named
from harness.spec.errors import KernelError, MachineError
from harness.spec.matrix import Matrix
from harness.spec.operands import address_list
from harness.spec.program import Step
from harness.stage import KERNELS, Stage
from harness.storage.regime import Regime
from harness.storage.results import Row

_COMPILE_SECONDS = 30
_SIDE = 64  # of the product on which errors are measured, in float64 on the host


@dataclass(frozen=True)
class Variant:
    """A stage under another name."""

    name: str
    stage: Stage

    @property
    def knobs(self) -> Mapping[str, int]:
        return {}  # the name says it

    @property
    def needs_hopper(self) -> bool:
        return self.stage.needs_hopper

    def steps(self, problem: Problem, device: DeviceSpec) -> list[Step]:
        return self.stage.steps(problem, device)


@dataclass(frozen=True)
class _Unfused(Variant):
    """It rounds twice, or leaves the epilogue out, so each launch is checked on its own problem."""

    then_a_kernel: bool

    def parts(self, problem: Problem, device: DeviceSpec) -> dict[Problem, list[Step]]:
        plain = problem.replace(bias=None, activation=None)
        parts = {plain: self.stage.steps(plain, device)}
        if self.then_a_kernel:
            rest = Problem.memory_bound(
                "bias_add", problem.d, problem.d, problem.bias, problem.activation
            )
            parts[rest] = Stage(KERNELS / "bias_add").steps(rest, device)
        return parts

    def steps(self, problem: Problem, device: DeviceSpec) -> list[Step]:
        gemm, *rest = self.parts(problem, device).values()
        return gemm + [step.redirected({A: D}) for steps in rest for step in steps]


def fusion_variants(stage: Stage) -> list[Variant]:
    return [
        _Unfused("GEMM, then a kernel", stage, then_a_kernel=True),
        Variant("ours fused", stage),
        _Unfused("plain GEMM", stage, then_a_kernel=False),
    ]


def precision_cases(stage: Stage, problems: Sequence[Problem]) -> list[Case[Variant]]:
    """Each precision has a problem of its own, so it is timed alone."""
    precisions = [
        (Variant("fp16, fp16 accumulator", stage.with_knobs({"FP16_SUMS": 1})), "fp16", False),
        (Variant("fp16", stage), "fp16", False),
        (Variant("bf16", stage), "bf16", False),
        (Variant("fp8 fast", stage), "e4m3", True),
        (Variant("fp8 accurate", stage), "e4m3", False),
    ]
    return [
        Case(Problem.gemm(m, n, k, dtype).replace(fast_accum=fast_accum), [variant])
        for m, n, k in dict.fromkeys((p.m, p.n, p.k) for p in sorted(problems, key=lambda p: p.k))
        for variant, dtype, fast_accum in precisions
    ]


class PrecisionComparison(Comparison[Variant]):
    """Speed against error, for each element type and accumulator."""

    @classmethod
    def run_all(cls, channel: Channel, cases: Sequence[Case[Variant]], regime: Regime) -> None:
        if not (device := current_device().spec).is_hopper:
            raise MachineError(f"fp8 wgmma needs Hopper, and this is an {device.name}")
        super().run_all(channel, cases, regime)

    def _is_also_timed_serially(self, name: str) -> bool:
        return False

    def _checker(self, part: Problem) -> Checker:
        (variant,) = self._case.providers
        return Checker(part, self._kernels, fp16_sums="FP16_SUMS" in variant.stage.knobs)

    def _scored(self, row: Row, samples: Samples) -> Row:
        """Adds the errors of a small product with the same K."""
        timed, stream = self._problem, self._kernels.stream
        operand, sums = Matrix.dense(_SIDE, timed.k, timed.dtype), Matrix.dense(_SIDE, _SIDE, FP32)
        small = Problem(_SIDE, _SIDE, timed.k, operand, operand, sums, fast_accum=timed.fast_accum)
        unrounded = np.random.default_rng(0).standard_normal((2, _SIDE, timed.k))
        rounded = unrounded.astype(numpy_dtype_named(timed.dtype.numpy_name))
        a, b, d = Buffer(rounded[0].nbytes), Buffer(rounded[1].nbytes), Buffer(4 * _SIDE**2)
        a.write(rounded[0].tobytes(), stream)
        b.write(rounded[1].tobytes(), stream)
        self._channel.watch(self._case.key(row.kernel), _COMPILE_SECONDS + time_limit(timed))
        run = Launcher(self._providers[row.kernel].steps(small, self._device.spec), self._device)
        run(address_list({A: a.address, B: b.address, D: d.address}, 0), stream.handle)
        got = np.frombuffer(d.read(stream), np.float32).reshape(_SIDE, _SIDE)
        self._channel.watch()

        def against(inputs: np.ndarray) -> float:
            want = inputs[0] @ inputs[1].T
            return float(np.linalg.norm(got - want) / np.linalg.norm(want))

        total, accumulator = against(unrounded), against(rounded.astype(np.float64))
        return replace(row, relative_error=total, accumulator_error=accumulator)


def quantize_series(inputs: Sequence[Matrix], command: str, regime: Regime) -> Series:
    """`harness.quantize` against a copy. Each block shape is a problem of its own."""

    def case(x: Matrix, rows: int) -> Case[Provider]:
        scales = Matrix.dense(ceil_div(x.rows, rows), ceil_div(x.cols, BLOCK), FP32)
        problem = quantising(x, Matrix.dense(x.rows, x.cols, E4M3), scales)
        return Case(problem, [Variant(f"{rows}x{BLOCK}", Stage(KERNELS / "quantize"))])

    cases = [case(x, rows) for x in dict.fromkeys(inputs) for rows in (1, BLOCK)]
    return Series(cases, AgainstCopy, "quantize", command, regime)


def study_of(stage: Stage, problems: Sequence[Problem], command: str, regime: Regime) -> Series:
    if stage.study == "split_k":
        variants = [Variant(name, variant) for name, variant in stage.variants.items()]
        return Ladder(problems, variants or [stage], stage.study, command, regime)
    if stage.study == "epilogue_fusion":
        return Ladder(problems, fusion_variants(stage), stage.study, command, regime)
    if stage.study == "fp8":
        cases = precision_cases(stage, problems)
        return Series(cases, PrecisionComparison, stage.study, command, regime)
    raise KernelError(
        f"{stage.name} has STUDY = {stage.study!r}: use split_k, epilogue_fusion or fp8"
    )
