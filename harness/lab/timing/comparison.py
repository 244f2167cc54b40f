"""The worker's side of a run: compile, check, time, check again, and turn samples into ratios."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from statistics import median
from types import MappingProxyType
from typing import Generic, TypeVar

import numpy as np

from harness.gpu import sensors
from harness.gpu.device import Device, current_device
from harness.gpu.launcher import Launcher, Runnable
from harness.lab.check.checker import Checker
from harness.lab.check.kernels import lab_kernels
from harness.lab.isolation.worker import Channel
from harness.lab.timing.buffers import RotatingBuffers
from harness.lab.timing.machine import describe_machine
from harness.lab.timing.provider import (
    Case,
    P,
    Provider,
    compiler_notes,
    details_of,
    require_room,
    time_limit,
)
from harness.lab.timing.timer import Timer
from harness.spec import Problem
from harness.spec.program import Step, without_dependent_launch
from harness.storage.regime import Regime
from harness.storage.results import OK, WRONG, Row

AGAIN = " again"  # after a baseline's name, for its second entry, which measures the noise
_RESAMPLES = 2000
SERIAL = " without dependent launch"  # after a provider's name, for a second timing of it
_PROBLEMS = 6  # in hand at once
_SPARED_CORES = 2  # for the thread that times, and for the parent process

Work = TypeVar("Work")
Started = TypeVar("Started")


@dataclass(frozen=True)
class Ratio:
    """Speed against a baseline: the median over the rounds, and its 95% bootstrap interval."""

    median: float
    low: float
    high: float

    @staticmethod
    def of(ours: Sequence[float], baseline: Sequence[float]) -> "Ratio":
        # Samples pair by round, which cancels drift. A slow kernel sat out most rounds.
        paired = np.array(baseline) if len(ours) == len(baseline) else np.median(baseline)
        ratios = paired / np.array(ours)
        resampled = np.random.default_rng(0).choice(ratios, (_RESAMPLES, len(ratios)))
        low, high = np.percentile(np.median(resampled, axis=1), [2.5, 97.5])
        return Ratio(float(np.median(ratios)), float(low), float(high))

    def verdict(self, noise: float) -> str:
        if abs(self.median - 1) <= noise or self.low <= 1 <= self.high:
            return "tie"
        return "win" if self.median > 1 else "loss"


class Samples(dict[str, list[float]]):
    """Microseconds a launch, by name and round. What was not timed has no figures."""

    joules: Mapping[str, float] = MappingProxyType({})  # of a launch, where it was sustained

    def microseconds(self, name: str) -> float | None:
        return median(self[name]) if name in self else None

    def speed(self, name: str, over: str) -> float | None:
        return Ratio.of(self[name], self[over]).median if name in self and over in self else None

    def noise(self, baseline: str) -> float:
        """How far its ratio to itself reaches from 1."""
        ratio = Ratio.of(self[baseline + AGAIN], self[baseline])
        return max(abs(ratio.low - 1), abs(ratio.high - 1))


class Comparison(Generic[P]):
    """One case on the GPU. Each provider drops out at the first thing that it fails.

    A subclass adds baselines, and the figures that come of them.
    """

    def __init__(self, channel: Channel, case: Case[P], device: Device, regime: Regime) -> None:
        self._channel, self._case, self._problem = channel, case, case.problem
        self._device, self._kernels, self._regime = device, lab_kernels(device), regime
        self._providers = {provider.name: provider for provider in case.providers}  # still in
        self._rows = {provider.name: case.row(provider, OK) for provider in case.providers}
        self._runners: dict[str, Runnable] = {}  # what is timed
        self._parts: dict[Problem, dict[str, Runnable]] = {}  # what is checked

    @classmethod
    def run_all(cls, channel: Channel, cases: Sequence[Case[P]], regime: Regime) -> None:
        """A worker's job. It sends the `Machine`, then lines of progress, and rows by `Key`."""
        device = current_device()
        for case in cases:
            require_room(case.problem, device.memory_bytes, f"the {device.name}")
        channel.send(describe_machine(device, regime))

        def start(case: Case[P], pool: ThreadPoolExecutor) -> list[Future[list[Step] | Row]]:
            return [pool.submit(case.compiled, each, device.spec) for each in case.providers]

        for case, builds in looking_ahead(cases, start):
            cls(channel, case, device, regime).run(builds)

    def run(self, builds: Sequence[Future[list[Step] | Row]]) -> None:
        self._progress("compiling")
        for provider, build in zip(self._case.providers, builds, strict=True):
            if isinstance(steps := build.result(), Row):
                self._drop(provider.name, steps.status, steps.detail)
                continue
            for note in compiler_notes(steps):
                self._progress(f"{provider.name}: {note}")
            self._channel.watch(self._case.key(provider.name))  # it may fail to load
            self._load(provider, steps)
            self._channel.watch()
        checkers = [self._checker(part) for part in self._parts]
        self._check(checkers, "checking")
        if not self._providers:
            return
        self._progress("timing")
        samples = self._time()
        self._check(checkers, "checking again")
        rows = {}
        for name, provider in self._providers.items():
            details = details_of(provider, self._problem, self._device.spec)
            row = replace(self._rows[name], microseconds=median(samples[name]), **details)
            row.joules = samples.joules.get(name)
            rows[self._case.key(name)] = self._scored(row, samples)
        self._channel.send(rows)

    @cached_property
    def _buffers(self) -> RotatingBuffers:
        return RotatingBuffers(self._problem, self._kernels)

    def _load(self, provider: Provider, steps: list[Step]) -> None:
        name, device = provider.name, self._device
        self._runners[name] = Launcher(steps, device)
        parts = provider.parts(self._problem, device.spec) if hasattr(provider, "parts") else None
        for part, own in (parts or {self._problem: steps}).items():
            self._parts.setdefault(part, {})[name] = Launcher(own, device)
        overlaps = self._regime != Regime.SPACED and any(step.launch.dependent for step in steps)
        if overlaps and self._is_also_timed_serially(name):
            self._runners[name + SERIAL] = Launcher(without_dependent_launch(steps), device)

    def _is_also_timed_serially(self, name: str) -> bool:
        return True

    def _checker(self, part: Problem) -> Checker:
        return Checker(part, self._kernels)

    def _check(self, checkers: Sequence[Checker], doing: str) -> None:
        self._progress(doing)
        for checker in checkers:
            runners = self._parts[checker.problem]
            for name, verdict in checker.check_afresh(runners, self._watch, self._channel.watch):
                self._rows[name].error = max(self._rows[name].error or 0.0, verdict.error)
                if verdict.fault:
                    self._drop(name, WRONG, verdict.fault)

    def _baselines(self) -> dict[str, Runnable]:
        return {}

    def _time(self) -> Samples:
        runners = self._baselines() | self._runners
        timer = Timer(runners, self._buffers, self._kernels, self._watch, self._regime)
        samples = Samples(timer.run())
        if sustained := self._regime == Regime.SUSTAINED:
            samples.joules = timer.joules()
        self._read_sensors(self._rows.values(), sustained)
        return samples

    def _read_sensors(self, rows: Iterable[Row], sustained: bool) -> None:
        clock = sensors.sm_clock_mhz(self._device)
        power = sensors.power_watts(self._device) if sustained else None
        for row in rows:
            row.sm_clock_mhz, row.power_watts = clock, power

    def _scored(self, row: Row, samples: Samples) -> Row:
        return row

    def _watch(self, runner: str) -> None:
        if (name := runner.removesuffix(SERIAL)) in self._providers:
            self._channel.watch(self._case.key(name), time_limit(self._problem))
        else:
            self._channel.watch()

    def _drop(self, name: str, status: str, detail: str | None) -> None:
        row = self._case.row(self._providers.pop(name), status, detail)
        self._channel.send({self._case.key(name): row})
        for runners in (self._runners, *self._parts.values()):
            runners.pop(name, None)
        self._runners.pop(name + SERIAL, None)

    def _progress(self, doing: str) -> None:
        self._channel.watch()
        self._channel.send(f"{self._case}: {doing}")


def looking_ahead(
    problems: Iterable[Work], start: Callable[[Work, ThreadPoolExecutor], Started]
) -> Iterator[tuple[Work, Started]]:
    """Each problem, with what `start` returned for it a few problems earlier. So the coming ones
    compile while the GPU is busy with this one."""
    pool = ThreadPoolExecutor(max(2, (os.cpu_count() or 1) - _SPARED_CORES))
    coming = ((problem, start(problem, pool)) for problem in problems)
    try:
        started = deque(islice(coming, _PROBLEMS - 1))
        while started:
            started.extend(islice(coming, 1))
            yield started.popleft()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
