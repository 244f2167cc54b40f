"""The card's power over a stretch of steady work, from its energy counter."""

import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from threading import Event, Thread
from typing import Self

_POLL_SECONDS = 0.005
_FEWEST_STEPS = 4

Reading = tuple[float, float]  # seconds, and joules


class PowerMeter:
    """Reads the counter in a thread, since queueing the work may block the caller."""

    def __init__(self, read_joules: Callable[[], float | None], settle_seconds: float) -> None:
        self._read, self._settle_seconds = read_joules, settle_seconds
        self._readings: list[Reading] = []
        self._has_ended, self._thread = Event(), Thread(target=self._poll, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()
        self._thread.join()

    @property
    def watts(self) -> float | None:
        return watts_between_steps(self._readings)

    def _poll(self) -> None:
        wait = self._settle_seconds
        while not self._has_ended.wait(wait) and (joules := self._read()) is not None:
            if not self._has_ended.is_set():
                self._readings.append((time.perf_counter(), joules))
            wait = _POLL_SECONDS


def watts_between_steps(readings: Sequence[Reading]) -> float | None:
    """The counter moves only now and then, so a reading is current only just after it has."""
    steps = [now for before, now in pairwise(readings) if now[1] != before[1]]
    if len(steps) < _FEWEST_STEPS:
        return None
    (start, first), (end, last) = steps[0], steps[-1]
    return (last - first) / (end - start) if last > first else None
