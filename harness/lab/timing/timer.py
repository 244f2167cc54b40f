"""The one timer. docs/measuring.md gives the reasons for its numbers."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from statistics import median
from typing import Generic, TypeVar

from harness.gpu import sensors
from harness.gpu.launcher import Launcher, Runnable
from harness.gpu.stream import Event, Graph
from harness.lab.check.kernels import LabKernels
from harness.lab.timing.buffers import OnOwnArrays, RotatingBuffers
from harness.lab.timing.energy import PowerMeter
from harness.spec import ceil_div
from harness.storage.regime import Regime

ROUNDS = {Regime.BURST: 11, Regime.SPACED: 21, Regime.SUSTAINED: 3}
_FINALISTS, _FIRST_ROUNDS, _FINAL_ROUNDS = 4, 2, 5  # of a search
SAMPLE_US, _REST_FACTOR, _LONGEST_REST_US = 1500, 8, 100_000
_SETTLE_US, _BLOCK_US = 400_000, 1_500_000
_SLOW_US, _SLOW_LAUNCHES = 50_000, 3
_ATTEMPTS, _SPACERS = 5, 500
_HEAD_START_CYCLES = 400_000  # lets the host queue the graph before the first event fires

Name = TypeVar("Name")


class Sampler:
    """A graph of enough launches of one provider to fill a sample."""

    def __init__(
        self,
        runnable: Runnable,
        buffers: RotatingBuffers,
        kernels: LabKernels,
        spaced: bool = False,
        sample_us: float = SAMPLE_US,
    ) -> None:
        if spaced and isinstance(runnable, Launcher):
            runnable = runnable.after_other_work()
        if isinstance(runnable, OnOwnArrays):
            buffers = runnable.buffers
        self._spacer_us = _spacer_microseconds(kernels) if spaced else 0
        self._runnable, self._buffers, self._kernels = runnable, buffers, kernels
        self._start, self._end = Event(), Event()
        self.joules: list[float] = []  # of a launch, in each sustained sample that has a reading
        self._capture(1)
        self.estimate = self._replay()
        self.is_slow = self.estimate > _SLOW_US
        for _ in range(2):  # one launch alone overstates a short kernel, so look again
            launches = max(1, round(sample_us / max(self.estimate + self._spacer_us, 1)))
            if launches >= buffers.sets:  # whole laps, so a replay does not start on a warm set
                launches = round(launches / buffers.sets) * buffers.sets
            if abs(launches - self._launches) > self._launches / 5:
                self._capture(launches)
                self.estimate = self._replay()

    def burst(self) -> float:
        if self._launches < self._buffers.sets and not self.is_slow:
            self._buffers.evict()
        microseconds = self._replay()
        _rest(microseconds * self._launches)
        return microseconds

    def sustained(self) -> float:
        graph_us = max(1, int(self.estimate * self._launches))
        read_joules = partial(sensors.energy_joules, self._kernels.device)
        with PowerMeter(read_joules, _SETTLE_US / 1e6) as meter:
            for _ in range(ceil_div(_SETTLE_US, graph_us)):
                self._graph.replay()
            self._enqueue(replays := ceil_div(_BLOCK_US, graph_us))
            microseconds = self._elapsed(replays)
        if watts := meter.watts:
            self.joules.append(watts * microseconds / 1e6)
        return microseconds

    def _capture(self, launches: int) -> None:
        def enqueue() -> None:
            for launch in range(launches):
                self._runnable(self._buffers.addresses(launch), self._kernels.stream.handle)
                if self._spacer_us:
                    self._kernels.pause(0)

        self._launches, self._graph = launches, Graph(self._kernels.stream, enqueue)

    def _replay(self) -> float:
        for attempt in range(_ATTEMPTS):
            self._kernels.pause(_HEAD_START_CYCLES << attempt)
            self._enqueue(1)
            was_late = self._start.has_happened()  # then the GPU may have waited for the host
            microseconds = self._elapsed(1)
            if not was_late or microseconds > _SLOW_US:
                break
            _rest(microseconds * self._launches)
        return microseconds

    def _enqueue(self, replays: int) -> None:
        self._start.record(self._kernels.stream)
        for _ in range(replays):
            self._graph.replay()
        self._end.record(self._kernels.stream)

    def _elapsed(self, replays: int) -> float:
        return (
            self._end.microseconds_since(self._start) / (replays * self._launches) - self._spacer_us
        )


@cache
def _spacer_microseconds(kernels: LabKernels) -> float:
    """What one more ordinary launch of one idle block adds to a graph."""
    stream, start, end = kernels.stream, Event(), Event()

    def enqueue() -> None:
        for _ in range(_SPACERS):
            kernels.pause(0)

    graph, times = Graph(stream, enqueue), []
    for _ in range(_ATTEMPTS):
        kernels.pause(_HEAD_START_CYCLES << 2)
        start.record(stream)
        graph.replay()
        end.record(stream)
        times.append(end.microseconds_since(start) / _SPACERS)
    return median(times)


def _rest(after_microseconds: float) -> None:
    time.sleep(min(_REST_FACTOR * after_microseconds, _LONGEST_REST_US) / 1e6)


def cool() -> None:
    """Comes before the first sample: sizing the graphs took no rests."""
    time.sleep(_LONGEST_REST_US / 1e6)


def _ranking(samples: Mapping[Name, list[float]]) -> list[Name]:
    return sorted(samples, key=lambda name: median(samples[name]))


def one_launch_microseconds(
    runnable: Runnable, buffers: RotatingBuffers, turn: int, kernels: LabKernels
) -> float:
    """Good enough to throw out most of a thousand candidates, and for nothing else."""
    start, end, stream = Event(), Event(), kernels.stream
    runnable(buffers.addresses(2 * turn), stream.handle)  # the first launch loads the kernel
    kernels.pause(_HEAD_START_CYCLES)
    start.record(stream)
    runnable(buffers.addresses(2 * turn + 1), stream.handle)
    end.record(stream)
    return end.microseconds_since(start)


class Timer(Generic[Name]):
    """Providers that are timed against each other. `announce` hears whose turn it is."""

    def __init__(
        self,
        providers: Mapping[Name, Runnable],
        buffers: RotatingBuffers,
        kernels: LabKernels,
        announce: Callable[[Name], None] = lambda _: None,
        regime: Regime = Regime.BURST,
        sample_us: float = SAMPLE_US,
    ) -> None:
        buffers.reserve_workspace(max(provider.workspace_bytes for provider in providers.values()))
        self._announce, self._regime, self.samplers = announce, regime, {}
        for name, runnable in providers.items():
            announce(name)
            is_spaced = regime == Regime.SPACED
            self.samplers[name] = Sampler(runnable, buffers, kernels, is_spaced, sample_us)

    def run(
        self, rounds: int | None = None, only: Sequence[Name] = (), is_rough: bool = False
    ) -> dict[Name, list[float]]:
        """Microseconds a launch, for each provider and round. A rough run never sustains."""
        sustained = self._regime == Regime.SUSTAINED and not is_rough
        order, shuffler = list(only or self.samplers), random.Random(0)
        samples = {
            name: [s.estimate] if (s := self.samplers[name]).is_slow else [] for name in order
        }
        cool()
        for _ in range(rounds or ROUNDS[self._regime]):
            shuffler.shuffle(order)
            for name in order:
                sampler = self.samplers[name]
                if sampler.is_slow and len(samples[name]) >= _SLOW_LAUNCHES:
                    continue
                self._announce(name)
                steady = sustained and not sampler.is_slow
                samples[name].append(sampler.sustained() if steady else sampler.burst())
        return samples

    def joules(self) -> dict[Name, float]:
        """Of a launch, for each provider that was sustained where the energy can be read."""
        return {name: median(each.joules) for name, each in self.samplers.items() if each.joules}

    def finalists(
        self, is_right: Callable[[Name], bool] = lambda _: True, most: int = _FINALISTS
    ) -> list[Name]:
        """Those that lead after a few rounds, so that the rest need not be timed at length."""
        names = list(self.samplers)
        if len(names) > most:
            names = _ranking(self.run(_FIRST_ROUNDS, is_rough=True))
        return list(islice(filter(is_right, names), most))

    def fastest(self, finalists: Sequence[Name]) -> Name:
        """Time the winner afresh: it may have been lucky."""
        if len(finalists) == 1:
            return finalists[0]
        rounds = 1 if self._regime == Regime.SUSTAINED else _FINAL_ROUNDS
        return _ranking(self.run(rounds, finalists))[0]
