"""Joins runnables into one, each working on its own part of the caller's memory."""

from collections.abc import Mapping, Sequence

from harness.gpu.launcher import WORKSPACE, Runnable
from harness.spec.arithmetic import round_up
from harness.spec.matrix import BASE_ALIGNMENT

Place = tuple[int, int]  # which of the caller's addresses, and how many bytes past it


class Chain:
    def __init__(self) -> None:
        self.workspace_bytes = 0
        self._links: list[tuple[Runnable, list[tuple[int, Place]]]] = []

    def reserve(self, size: int) -> Place:
        start = self.workspace_bytes
        self.workspace_bytes += round_up(size, BASE_ALIGNMENT)
        return WORKSPACE, start

    def append(self, runnable: Runnable, places: Mapping[int, Place]) -> None:
        """An address that `places` leaves out is passed on as it is."""
        self._links.append((runnable, list(places.items())))

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        for runnable, places in self._links:
            own = list(addresses)
            for index, (source, offset) in places:
                own[index] = addresses[source] + offset
            runnable(own, stream)
