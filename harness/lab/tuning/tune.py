"""The worker's side of `tune` and `algos`: time our configurations and cuBLASLt's algorithms,
and store the winners."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from statistics import median
from typing import TypeVar

from harness.gpu.cublaslt import Algorithm, Call, Matmul
from harness.gpu.cublaslt_algorithms import describe, every_algorithm
from harness.gpu.device import Device, current_device
from harness.gpu.launcher import Launcher, Runnable
from harness.kernels.families import stored_form
from harness.kernels.family import Config
from harness.kernels.repacking import after_repacking
from harness.lab.check.checker import Checker
from harness.lab.check.kernels import lab_kernels
from harness.lab.isolation.worker import Channel
from harness.lab.timing.buffers import RotatingBuffers
from harness.lab.timing.comparison import looking_ahead
from harness.lab.timing.provider import require_room, time_limit
from harness.lab.timing.timer import Timer, one_launch_microseconds
from harness.ops.custom.steps import custom_steps, why_not_custom
from harness.ops.select.ranking import shortlist
from harness.ops.select.tuned import environment_of, stored_algorithm, tuned_for, user_table
from harness.ops.vendor import offers as vendor
from harness.report.formats.table import Table
from harness.report.formats.values import decimal, duration
from harness.spec import Problem, Unsupported
from harness.spec.errors import KernelError
from harness.spec.program import Step
from harness.storage.regime import Regime
from harness.storage.tuning_table import Tuned, range_of

_AFRESH_ROUNDS = 5

Name = TypeVar("Name", Config, Algorithm)
Plans = dict[Config, Future[list[Step]]]
_LISTING_ROUNDS, _SWEEP_LEADERS = 3, 12


def tune_all(channel: Channel, problems: Sequence[Problem], again: bool, regime: Regime) -> None:
    """Sends `(problem, Tuned, whether it was measured now)` for each problem."""
    device = current_device()
    waiting, covered, ranges = [], [], set[str]()
    for problem in problems:
        require_room(problem, device.memory_bytes, f"the {device.name}")
        stored = tuned_for(problem, device.spec)
        is_current = stored and not again and stored.regime == regime
        if stored and stored.cublas_microseconds and not stored.algorithm:
            is_current = False  # its algorithm was another version's
        if stored and is_current and (stored.config or why_not_custom(problem, device.spec)):
            channel.send((problem, stored, False))
        elif range_of(problem.key) in ranges and not again:
            covered.append(problem)
        else:
            waiting.append(problem)
            ranges.add(range_of(problem.key))
    for problem, plans in looking_ahead(waiting, lambda p, pool: start_compiling(p, device, pool)):
        tuned = Search(channel, problem, device).run(plans, regime)
        user_table().store(environment_of(device.spec), problem.key, tuned)
        channel.send((problem, tuned, True))
        for other in covered:
            if range_of(other.key) == range_of(problem.key):
                channel.send((other, tuned, False))


def start_compiling(problem: Problem, device: Device, pool: ThreadPoolExecutor) -> Plans:
    if why_not_custom(problem, device.spec):
        return {}
    configs = shortlist(after_repacking(problem), device.spec)
    return {config: pool.submit(custom_steps, problem, config, device.spec) for config in configs}


class Search:
    def __init__(self, channel: Channel, problem: Problem, device: Device) -> None:
        self._channel, self._problem, self._device = channel, problem, device
        self._kernels = lab_kernels(device)
        self._checker = Checker(problem, self._kernels)
        self.buffers = RotatingBuffers(problem, self._kernels)

    def run(self, plans: Plans, regime: Regime) -> Tuned:
        ours = {}
        for tried, plan in plans.items():
            self._channel.watch((self._problem, str(tried)))  # a failure costs one problem, not all
            ours[tried] = Launcher(plan.result(), self._device)
        theirs = self._vendor_candidates()
        # A sustained sample is too long to be lucky, so each finalist gets one, and no second.
        runs: dict[object, Runnable] = {c: ours[c] for c in self.leaders(ours, regime)}
        runs |= {algorithm: theirs[algorithm] for algorithm in self.leaders(theirs, regime)}
        if not runs:
            raise KernelError(f"nothing computes {self._problem} correctly")
        times = self.afresh(runs, regime)
        order = sorted(times, key=times.__getitem__)
        config = next((name for name in order if isinstance(name, Config)), None)
        algorithm = next((name for name in order if isinstance(name, Algorithm)), None)
        return Tuned(
            winner="custom" if order[0] == config else "cublas",
            config=stored_form(config) if config else None,
            custom_microseconds=times.get(config),
            algorithm=algorithm.opaque.hex() if algorithm else None,
            algorithm_workspace_bytes=algorithm.workspace_bytes if algorithm else 0,
            cublas_microseconds=times.get(algorithm),
            regime=regime,
        )

    def leaders(self, candidates: Mapping[Name, Runnable], regime: Regime) -> list[Name]:
        """The fastest of those that are right, or for a sustained search, several finalists."""
        if not candidates:
            return []
        timer = Timer(candidates, self.buffers, self._kernels, self._watch, regime)
        finalists = timer.finalists(lambda name: self._is_right(name, candidates[name]))
        return [timer.fastest(finalists)] if finalists and regime != Regime.SUSTAINED else finalists

    def afresh(self, runs: Mapping[object, Runnable], regime: Regime) -> dict[object, float]:
        timer = Timer(runs, self.buffers, self._kernels, self._watch, regime)
        samples = timer.run(1 if regime == Regime.SUSTAINED else _AFRESH_ROUNDS)
        self._channel.watch()
        return {name: median(times) for name, times in samples.items()}

    def _is_right(self, name: Config | Algorithm, run: Runnable) -> bool:
        verdicts = self._checker.check_afresh({name: run}, self._watch, self._channel.watch)
        fault = next((verdict.fault for _, verdict in verdicts if verdict.fault), None)
        if fault and isinstance(name, Config):
            raise KernelError(f"{name} is wrong on {self._problem}: {fault}")
        return fault is None

    def _vendor_candidates(self) -> dict[Algorithm, Runnable]:
        problem, device = self._problem, self._device
        try:
            offers = vendor.offers(problem, device, count=vendor.CANDIDATES)
            if swept := stored_algorithm(tuned_for(problem, device.spec)):
                offers += vendor.offers(problem, device, algorithm=swept)
        except Unsupported:
            return {}
        return {offer.algorithm: offer.run for offer in offers}

    def _watch(self, name: object) -> None:
        suspect = "cuBLASLt" if isinstance(name, Algorithm) else str(name)
        self._channel.watch((self._problem, suspect), 2 * time_limit(self._problem))


def list_algorithms(channel: Channel, problem: Problem, sweep: bool) -> None:
    """Times cuBLASLt's candidates for one problem. Sends lines of progress, and then a `Table`."""
    device = current_device()
    require_room(problem, device.memory_bytes, f"the {device.name}")
    try:
        matmul = Matmul(problem, device)
        candidates = matmul.candidates()
    except Unsupported as error:
        raise Unsupported(f"{error}: `bench` times the several launches that it needs") from None
    search = Search(channel, problem, device)
    calls = {f"heuristic {rank}": call for rank, call in enumerate(candidates, start=1)}
    notes = ["Tiles are M by N."]
    if sweep:
        winner, note = _sweep(channel, search, matmul, device)
        calls["sweep"] = winner
        notes.append(note)
    try:
        calls["no tensor cores"] = Matmul(problem, device, tensor_cores=False).candidates(1)[0]
    except Unsupported:
        notes.append("With tensor cores forbidden, cuBLASLt has no kernel for this problem.")
    samples = Timer(calls, search.buffers, lab_kernels(device)).run(rounds=_LISTING_ROUNDS)
    rows = [
        _cells(name, call.algorithm, median(samples[name]), problem) for name, call in calls.items()
    ]
    columns = ["candidate", "id", "tile", "split-K", "workspace", "waves", "time", "TFLOP/s"]
    channel.send(Table(f"cuBLASLt on {problem}, {device.name}", columns, rows, notes))


def _sweep(channel: Channel, search: Search, matmul: Matmul, device: Device) -> tuple[Call, str]:
    calls = [Call(matmul, algorithm) for algorithm in every_algorithm(matmul)]
    channel.send(f"{matmul.problem}: one launch of each of {len(calls):,} algorithms")
    screened = _screened(calls, search, device)
    finalists = {call.algorithm: call for call in (*screened, *matmul.candidates(exact_sums=True))}
    if not (leaders := search.leaders(finalists, Regime.SPACED)):
        raise KernelError(f"no algorithm of cuBLASLt passes the check on {matmul.problem}")
    algorithm = leaders[0]

    def time(regime: Regime) -> float:
        return search.afresh({algorithm: finalists[algorithm]}, regime)[algorithm]

    tuned = with_algorithm(tuned_for(matmul.problem, device.spec), algorithm, time)
    user_table().store(environment_of(device.spec), matmul.problem.key, tuned)
    is_kept = tuned.algorithm == algorithm.opaque.hex()
    fate = "is in the tuning table" if is_kept else "loses to the table's at the power cap"
    return finalists[algorithm], f"The sweep tried {len(calls):,} algorithms; its winner {fate}."


def _screened(calls: Sequence[Call], search: Search, device: Device) -> list[Call]:
    times = {}
    for turn, call in enumerate(calls):
        with suppress(Unsupported):  # its check passes a few that it then cannot run
            times[call] = one_launch_microseconds(call, search.buffers, turn, lab_kernels(device))
    return sorted(times, key=times.__getitem__)[:_SWEEP_LEADERS]


def with_algorithm(
    before: Tuned | None, algorithm: Algorithm, time: Callable[[Regime], float]
) -> Tuned:
    """The entry after a sweep. `time(regime)` times its winner, which must be done in the
    entry's own regime: a burst would beat any sustained time."""
    before = before or Tuned("cublas", regime=Regime.SPACED)
    microseconds, stored = time(before.regime), before.cublas_microseconds
    if before.regime == Regime.SUSTAINED and stored and stored <= microseconds:
        return before  # the sweep chose in bursts, so it may have chosen worse
    ours_wins = before.custom_microseconds and before.custom_microseconds <= microseconds
    return replace(
        before,
        winner="custom" if ours_wins else "cublas",
        algorithm=algorithm.opaque.hex(),
        algorithm_workspace_bytes=algorithm.workspace_bytes,
        cublas_microseconds=microseconds,
    )


def _cells(name: str, algorithm: Algorithm, microseconds: float, problem: Problem) -> list[str]:
    inside = describe(algorithm)
    return [
        *(name, str(inside.id), inside.tile, str(inside.splits)),
        f"{algorithm.workspace_bytes / 1024:,.0f} KiB",
        f"{algorithm.waves:.2f}",
        duration(microseconds),
        decimal(problem.flops / microseconds / 1e6),
    ]
