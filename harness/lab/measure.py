"""The worker's side of a run: check, time, and check again."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, product
from statistics import median

from harness.compiler.build import in_parallel
from harness.gpu import sensors
from harness.gpu.device import Device, current_device
from harness.gpu.launcher import Launcher, Runnable
from harness.lab.baselines import CublasBaselines
from harness.lab.check.bound import Inputs
from harness.lab.check.checker import Checker
from harness.lab.check.kernels import lab_kernels
from harness.lab.copy_baselines import CopyBaselines
from harness.lab.entrant import Entrant, details_of, parts_of, require_room, row_for, time_limit
from harness.lab.machine import describe_machine
from harness.lab.rotation import Rotation
from harness.lab.timing import Race
from harness.lab.worker import Channel
from harness.spec import results
from harness.spec.errors import CompileError, HarnessError, KernelError, Unsupported
from harness.spec.problem import Problem
from harness.spec.program import Step, without_dependent_launch

_SERIAL = " without dependent launch"
_STATUS_OF_ERROR = (
    (Unsupported, results.DECLINED),
    (CompileError, results.DID_NOT_COMPILE),
    (KernelError, results.WRONG),
)


def measure_all(
    channel: Channel, work: Mapping[Problem, Sequence[Entrant]], sustained: bool
) -> None:
    """Sends the `Machine`, then lines of progress, and `(problem, row)` for each result."""
    device = current_device()
    for problem in work:
        require_room(problem, device.memory_bytes, f"the {device.name}")
    channel.send(describe_machine(device, sustained))
    for problem, entrants in work.items():
        Contest(channel, problem, entrants, device).run(sustained)


class Contest:
    """All the entrants on one problem. Each drops out at the first thing that it fails."""

    def __init__(
        self, channel: Channel, problem: Problem, entrants: Sequence[Entrant], device: Device
    ) -> None:
        self._channel, self._problem, self._device = channel, problem, device
        self._entrants = {entrant.name: entrant for entrant in entrants}
        self._kernels = lab_kernels(device)
        self._steps: dict[str, list[Step]] = {}
        self._errors = dict.fromkeys(self._entrants, 0.0)

    def run(self, sustained: bool) -> None:
        self._plan()
        if not self._entrants:
            return
        parts = {
            name: parts_of(e, self._problem, self._device.spec)
            for name, e in self._entrants.items()
        }
        checkers = [Checker(part, self._kernels) for part in dict.fromkeys(chain(*parts.values()))]
        self._check(checkers, parts, "checking")
        if not self._entrants:
            return
        self._progress("timing the baselines")
        rotation = Rotation(self._problem, self._kernels)
        kind = CublasBaselines if self._problem.op == "gemm" else CopyBaselines
        baselines = kind(self._problem, rotation, self._kernels, sustained)
        self._progress("timing")
        runners = baselines.entrants | self._runners()
        samples = Race(runners, rotation, self._kernels, self._watch).run(sustained)
        clock, power = sensors.sm_clock_mhz(self._device), sensors.power_watts(self._device)
        self._check(checkers, parts, "checking again")
        for name, entrant in self._entrants.items():
            row = replace(
                row_for(entrant, self._problem, results.OK),
                microseconds=median(samples[name]),
                error=self._errors[name],
                sm_clock_mhz=clock,
                power_watts=power,
                **details_of(entrant, self._problem, self._device.spec),
            )
            row = baselines.scored(row, samples[name], samples.get(name + _SERIAL), samples)
            self._channel.send((self._problem, row))

    def _plan(self) -> None:
        self._progress("compiling")
        spec, entrants = self._device.spec, list(self._entrants.values())

        def plan(entrant: Entrant) -> list[Step] | None:
            fits = spec.is_hopper or not entrant.needs_hopper
            return entrant.steps(self._problem, spec) if fits else None

        for entrant, steps in zip(entrants, in_parallel(plan, entrants), strict=True):
            if steps is None:
                detail = f"it needs Hopper (an H100 or H200), and this is an {spec.name}"
                self._drop(entrant.name, results.NEEDS_HOPPER, detail)
            elif isinstance(steps, HarnessError):
                status = next((s for kind, s in _STATUS_OF_ERROR if isinstance(steps, kind)), None)
                if status is None:
                    raise steps
                self._drop(entrant.name, status, str(steps))
            else:
                self._steps[entrant.name] = steps
                for note in dict.fromkeys(note for step in steps for note in step.kernel.notes):
                    self._progress(f"{entrant.name}: compiler note {note.code}: {note.explanation}")

    def _runners(self) -> dict[str, Runnable]:
        runners: dict[str, Runnable] = {}
        for name in self._entrants:
            steps = self._steps[name]
            runners[name] = Launcher(steps, self._device)
            if any(step.launch.dependent for step in steps):
                runners[name + _SERIAL] = Launcher(without_dependent_launch(steps), self._device)
        return runners

    def _check(
        self,
        checkers: Sequence[Checker],
        parts: Mapping[str, Mapping[Problem, list[Step]]],
        doing: str,
    ) -> None:
        self._progress(doing)
        for checker, integers in product(checkers, (False, True)):
            checker.load(Inputs(random.getrandbits(48), integers))
            self._kernels.stream.synchronize()  # a fault in the reference is not the entrant's
            for name in [name for name in self._entrants if checker.problem in parts[name]]:
                self._watch(name)
                verdict = checker.check(Launcher(parts[name][checker.problem], self._device))
                self._errors[name] = max(self._errors[name], verdict.error)
                if verdict.fault:
                    self._drop(name, results.WRONG, verdict.fault)
            self._channel.watch()

    def _watch(self, runner: str) -> None:
        name = runner.removesuffix(_SERIAL)
        if name in self._entrants:
            self._channel.watch((self._problem, name), time_limit(self._problem))
        else:
            self._channel.watch()

    def _drop(self, name: str, status: str, detail: str) -> None:
        row = row_for(self._entrants.pop(name), self._problem, status, detail)
        self._channel.send((self._problem, row))

    def _progress(self, doing: str) -> None:
        self._channel.watch()
        self._channel.send(f"{self._problem}: {doing}")
