"""Shares the variants among processes, each of which compiles its own. A lost one is replaced."""

import hashlib
import multiprocessing
import os
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from threading import Lock
from typing import Any, NamedTuple

from harness.lab.isolation.worker import Channel, WorkerLostError, in_worker
from harness.spec.errors import KernelError, MachineError
from tools.random_gemms.trial import Gpu, trial
from tools.random_gemms.variants import Variant

WRONG = "wrong"
_SECONDS_A_PROBLEM = 60  # with the compiles that it may need
# Each worker has one core. It also keeps freed memory, or every array would fault its pages in.
_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    **dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(32 << 20)),
}


class Job(NamedTuple):
    seed: int
    number: int  # of the variant
    indices: range  # of its problems


class Failure(NamedTuple):
    number: int
    problem: int
    status: str
    detail: str


class _Checked(NamedTuple):
    number: int
    problem: int
    family: str
    judge: str
    kernels: set[str]
    fault: str | None


@dataclass
class Tally:
    variants: Counter[int] = field(default_factory=Counter)  # problems that were judged
    families: Counter[str] = field(default_factory=Counter)
    judges: Counter[str] = field(default_factory=Counter)
    kernels: set[str] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # that are no problem's doing

    def add(self, checked: _Checked) -> None:
        self.variants[checked.number] += 1
        self.families[checked.family] += 1
        self.judges[checked.judge] += 1
        self.kernels |= checked.kernels
        if checked.fault:
            self.failures.append(Failure(checked.number, checked.problem, WRONG, checked.fault))


def run(
    jobs: Sequence[Job],
    processes: int,
    seconds: float,
    progress: Callable[[Tally], None] = lambda _: None,
    gpu: Callable[[], Gpu] = Gpu,
) -> Tally:
    """No problem starts after `seconds`. A crash or a hang ends its variant."""
    os.environ.update(_ENVIRONMENT)
    tally, lock, deadline = Tally(), Lock(), time.time() + seconds
    taken = multiprocessing.get_context("spawn").Value("i", 0)

    def supervise(_: int) -> None:
        while taken.value < len(jobs) and time.time() < deadline:
            try:
                for checked in in_worker(_work, jobs, taken, deadline, gpu):
                    with lock:
                        tally.add(checked)
                        progress(tally)
            except WorkerLostError as lost:
                number, index = lost.suspect  # type: ignore[misc]
                tally.failures.append(Failure(number, index, lost.status, lost.detail))  # type: ignore[has-type]
            except (KernelError, MachineError, RuntimeError) as error:
                tally.errors.append(str(error))
                return

    with ThreadPoolExecutor(processes) as pool:
        try:
            list(pool.map(supervise, range(processes)))
        except KeyboardInterrupt:
            taken.value = len(jobs)
            raise
    return tally


def _work(
    channel: Channel, jobs: Sequence[Job], taken: Any, deadline: float, open_gpu: Callable[[], Gpu]
) -> None:
    gpu = open_gpu()
    while True:
        with taken.get_lock():
            place, taken.value = taken.value, taken.value + 1
        if place >= len(jobs):
            return
        seed, number, indices = jobs[place]
        variant = Variant(seed, number)
        for index in indices:
            if time.time() >= deadline:
                return
            channel.watch((number, index), _SECONDS_A_PROBLEM)
            try:
                fault, judge, steps = trial(variant, index, gpu)
            except Exception:  # whatever it was, the GPU may be unusable in this process
                raise KernelError(traceback.format_exc(-4)) from None
            kernels = {_digest(step.kernel.cubin) for step in steps}
            channel.send(_Checked(number, index, variant.config.kernel, judge, kernels, fault))


@cache
def _digest(cubin: bytes) -> str:
    return hashlib.sha256(cubin).hexdigest()[:16]
