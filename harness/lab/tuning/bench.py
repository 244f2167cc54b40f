"""Our kernels against tuned cuBLASLt or PyTorch, on each problem of a shape list."""

import random
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from harness.gpu.cublaslt import Call
from harness.gpu.device import Device
from harness.gpu.launcher import Launcher, Runnable
from harness.lab.baselines.cublas import CUBLAS, AgainstCublas
from harness.lab.baselines.stand_in import stand_in
from harness.lab.baselines.torch_peer import TORCH, TorchPeer
from harness.lab.baselines.triton_peer import TRITON, triton_candidates
from harness.lab.check.bound import Inputs
from harness.lab.check.checker import Checker
from harness.lab.isolation.worker import Channel
from harness.lab.series import Series
from harness.lab.timing.buffers import OnOwnArrays, RotatingBuffers
from harness.lab.timing.comparison import AGAIN, Samples
from harness.lab.timing.provider import Case, Provider
from harness.lab.timing.timer import Timer
from harness.lab.tuning.matmul_provider import MatmulProvider
from harness.ops.vendor import offers as vendor
from harness.spec import Problem, Unsupported
from harness.spec.program import Step
from harness.storage.regime import Regime
from harness.storage.results import DECLINED, FAILURES, OK, WRONG, Results, Row
from harness.storage.shapes import ShapeList, layout_note

SUITE = Path(__file__).with_name("suite.csv")
TUNED, AUTO = MatmulProvider(), MatmulProvider("auto")
UNTUNED = MatmulProvider("untuned", uses_tuning=False)


class Bench(Series):
    def __init__(self, shapes: ShapeList, command: str, regime: Regime) -> None:
        self._shapes = shapes.shapes
        self._by_problem = {shape.problem: _case_of(shape.problem) for shape in self._shapes}
        super().__init__([*self._by_problem.values()], BenchComparison, "bench", command, regime)

    @property
    def results(self) -> Results:
        rows = []
        for shape in self._shapes:
            case = self._by_problem[shape.problem]
            keys = [case.key(provider.name) for provider in case.providers]
            if all(key in self._rows for key in keys):
                row = one_row(*(self._rows[key] for key in keys))
                row = replace(row, group=shape.group, calls=shape.calls)
                theirs = stand_in(shape.problem)[1] if _is_for_torch(shape.problem) else None
                rows.append(replace(row, layout=layout_note(shape.problem), torch_runs=theirs))
        return Results(self._machine, rows, "bench", complete=len(rows) == len(self._shapes))


def _is_for_torch(problem: Problem) -> bool:
    return bool(problem.aspects) or problem.numerics.tf32


def _case_of(problem: Problem) -> Case[Provider]:
    peer, module = (TORCH, "torch") if _is_for_torch(problem) else (TRITON, "triton")
    ours: list[Provider] = [TUNED, UNTUNED, AUTO]
    return Case(problem, [*ours, peer] if find_spec(module) else ours)


def one_row(tuned: Row, untuned: Row, auto: Row, peer: Row | None = None) -> Row:
    """A failure of any form of `matmul` fails the row. A peer's only costs it its own figure."""
    if tuned.status != OK:
        return tuned
    for other in (untuned, auto):
        if other.status in FAILURES:
            return replace(other, kernel=tuned.kernel, detail=f"{other.kernel}: {other.detail}")
    missing = [row for row in (auto, peer) if row and row.status != OK]
    return replace(
        tuned,
        untuned_vs_tuned=untuned.vs_tuned,
        auto_vs_cublas=auto.vs_cublas,
        triton_microseconds=peer.microseconds if peer and peer.kernel != TORCH.name else None,
        untuned_vs_torch=untuned.vs_torch,
        detail="; ".join(f"{row.kernel} {row.status}: {row.detail}" for row in missing) or None,
    )


class BenchComparison(AgainstCublas):
    """The worker's side. Nothing is timed twice: a provider may share another's samples."""

    def __init__(
        self, channel: Channel, case: Case[Provider], device: Device, regime: Regime
    ) -> None:
        super().__init__(channel, case, device, regime)
        self._steps: dict[str, list[Step]] = {}
        self._timed_as: dict[str, str] = {}
        self._is_torch_unchecked = False

    def _load(self, provider: Provider, steps: list[Step]) -> None:
        name, problem = provider.name, self._problem
        choice = AUTO.choice(problem, self._device.spec, "auto") if provider == AUTO else None
        if provider == TRITON:
            self._add(name, self._fastest_of_triton())
        elif provider == TORCH:
            self._load_torch()
        elif choice and choice.backend == "cublas":
            (offer,) = vendor.offers(problem, self._device, algorithm=choice.algorithm)
            self._add(name, offer.run)
        elif twin := next((n for n, other in self._steps.items() if are_same(other, steps)), None):
            self._timed_as[name] = twin
        else:
            self._steps[name] = steps
            super()._load(provider, steps)

    def _add(self, name: str, run: Runnable) -> None:
        self._runners[name] = self._parts.setdefault(self._problem, {})[name] = run

    def _load_torch(self) -> None:
        theirs, _ = stand_in(self._problem)
        try:
            peer = TorchPeer(theirs)
            is_same = theirs == self._problem
            buffers = self._buffers if is_same else RotatingBuffers(theirs, self._kernels)
            peer.start(buffers.addresses(0), self._kernels.stream.handle)
        except Unsupported as refusal:
            self._drop(TORCH.name, DECLINED, str(refusal))
            return
        self._kernels.stream.synchronize()  # so that a fault is known to be its own
        self._runners[TORCH.name], self._is_torch_unchecked = OnOwnArrays(peer, buffers), True
        self._parts.setdefault(self._problem, {})

    def _check(self, checkers: Sequence[Checker], doing: str) -> None:
        super()._check(checkers, doing)
        if not self._is_torch_unchecked:
            return
        (checker,), self._is_torch_unchecked = checkers, False
        if (theirs := stand_in(self._problem)[0]) != self._problem:
            checker = Checker(theirs, self._kernels)
        checker.load(Inputs(random.getrandbits(48), for_peer=True))
        self._kernels.stream.synchronize()
        self._watch(TORCH.name)
        fault = checker.check(TorchPeer(theirs, checked=True)).fault
        self._channel.watch()
        if fault:
            self._drop(TORCH.name, WRONG, fault)

    def _fastest_of_triton(self) -> Runnable:
        candidates = triton_candidates(self._problem, self._device.spec)
        runs = dict(enumerate(Launcher(steps, self._device) for steps in candidates))
        timer = Timer(runs, self._buffers, self._kernels, lambda _: self._watch(TRITON.name))
        # Its tiles are far apart in speed, so the first rounds are enough to tell.
        return runs[timer.finalists(most=1)[0]]

    def _is_also_timed_serially(self, name: str) -> bool:
        return name == TUNED.name and not _is_for_torch(self._problem)

    def _baselines(self) -> dict[str, Runnable]:
        if self._problem.aspects and not self._suits_cublas():
            peer = self._runners.get(TORCH.name)
            return {TORCH.name + AGAIN: peer} if peer else {}
        baselines, auto = super()._baselines(), self._runners.get(AUTO.name)
        if twin := next((n for n, run in baselines.items() if _is_same_call(auto, run)), None):
            self._timed_as[AUTO.name] = twin
            del self._runners[AUTO.name]
        return baselines

    def _suits_cublas(self) -> bool:
        try:
            return bool(vendor.offers(self._problem, self._device, exact=False))
        except Unsupported:
            return False

    def _time(self) -> Samples:
        samples = super()._time()
        samples |= {n: samples[twin] for n, twin in self._timed_as.items() if n in self._providers}
        return samples

    def _scored(self, row: Row, samples: Samples) -> Row:
        if CUBLAS in samples:
            row = super()._scored(row, samples)
        elif TORCH.name in samples:
            row = replace(row, noise=samples.noise(TORCH.name))
        speed, time = samples.speed(row.kernel, TORCH.name), samples.microseconds(TORCH.name)
        return replace(row, vs_torch=speed, torch_microseconds=time)

    def _drop(self, name: str, status: str, detail: str | None) -> None:
        super()._drop(name, status, detail)
        for twin in [twin for twin, original in self._timed_as.items() if original == name]:
            self._drop(twin, status, detail)


def are_same(first: Sequence[Step], second: Sequence[Step]) -> bool:
    """Whether two plans launch the same code with the same arguments."""
    launches = [[(s.kernel.cubin, s.launch, s.fields) for s in steps] for steps in (first, second)]
    return launches[0] == launches[1]


def _is_same_call(first: Runnable | None, second: Runnable) -> bool:
    return (
        isinstance(first, Call)
        and isinstance(second, Call)
        and first.matmul.problem == second.matmul.problem
        and first.algorithm.opaque == second.algorithm.opaque
    )
