"""Runs compute-sanitizer's memcheck, racecheck and synccheck on any providers and problems."""

import math
import signal
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from harness.compiler.build import in_parallel, instrumented
from harness.compiler.instruments import RACECHECK
from harness.emulator.verdict.product import integer_operands
from harness.gpu.device import current_device
from harness.gpu.launcher import Launcher
from harness.gpu.memory import Buffer
from harness.gpu.stream import Stream
from harness.lab.check.on_host import upload
from harness.lab.diagnosis.sanitizer_log import FINISHED, STARTED, Report, merged, reports_in
from harness.lab.isolation.tools import run_under
from harness.lab.timing.provider import Provider
from harness.spec import DeviceSpec, Problem, ceil_div
from harness.spec.errors import HarnessError, MachineError
from harness.spec.operands import address_list
from harness.spec.program import Step

SANITIZER = "compute-sanitizer"
_COMMON = (
    *("--show-backtrace", "device", "--strip-paths", "no", "--demangle", "simple"),
    *("--print-limit", "2000", "--launch-timeout", "60", "--max-connections", "64"),
)
_BARRIERS = ("--num-cuda-barriers", "128")  # its own count misses those initialised in a loop
# Each tool's options, and the launches worth a process of their own: racecheck is the slow one.
_TOOLS = {
    "memcheck": (("--padding", "1024", "--report-api-errors", "no"), 40),
    "racecheck": (_BARRIERS, 12),
    "synccheck": (_BARRIERS, 40),
}
_MOST_PROCESSES = 6  # of one tool
_REFUSALS = ("Device not supported", "Failed to initialize", "Error: Could not connect")

_Case = tuple[Provider, Problem]
_Launch = tuple[str, Problem, list[Step]]


def sanitize(cases: Sequence[_Case], device: DeviceSpec, seconds: float = 120) -> list[Report]:
    """No report means that every case ran to its end under every tool, and was clean."""
    real = _launches(cases, in_parallel(lambda case: case[0].steps(case[1], device), cases))
    for_racecheck = _launches(cases, in_parallel(_for_racecheck, real))
    shares = []
    for tool, (_, share) in _TOOLS.items():
        launches = for_racecheck if tool == "racecheck" else real
        processes = min(ceil_div(len(launches), share), _MOST_PROCESSES)
        shares += [(tool, launches[first::processes]) for first in range(processes)]
    deadline = time.monotonic() + seconds
    with ThreadPoolExecutor(len(shares) or 1) as pool:
        found = pool.map(lambda share: _run_all(share[0], share[1], deadline), shares)
        return merged(report for reports in found for report in reports)


def _launches(cases: Sequence[_Case], plans: Sequence[list[Step] | HarnessError]) -> list[_Launch]:
    launches = []
    for (provider, problem), steps in zip(cases, plans, strict=True):
        if isinstance(steps, HarnessError):
            raise steps
        launches.append((f"{provider.name} on {problem}", problem, steps))
    return launches


def _for_racecheck(launch: _Launch) -> list[Step]:
    return [replace(step, kernel=instrumented(step.kernel, RACECHECK)) for step in launch[2]]


def _run_all(tool: str, launches: list[_Launch], deadline: float) -> list[Report]:
    """A fault ends the process, so the launches after it get a new one."""
    reports, options = [], ["--tool", tool, *_COMMON, *_TOOLS[tool][0]]
    while launches and (seconds := deadline - time.monotonic()) > 0:
        job = partial(_launch_each, launches, math.ceil(seconds) + 1)
        status, log, error = run_under(SANITIZER, options, job, seconds)
        started, finished = log.count(STARTED), log.count(FINISHED)
        if any(sign in log for sign in _REFUSALS) or (not started and status is not None):
            raise MachineError(
                "compute-sanitizer cannot work on this GPU: use the one from the CUDA toolkit that "
                "matches the driver, outside any sandbox that denies debugging, or leave out "
                "--sanitize. It said:\n" + "\n".join(f"{log}{error or ''}".splitlines()[-10:])
            )
        reports += reports_in(tool, log)
        if finished < len(launches):
            cause = str(error or "its process died").partition("\n")[0]
            cause = "the time ran out" if status is None else cause
            reports.append(Report(tool, f"{launches[finished][0]} did not finish: {cause}"))
        elif "SUMMARY" not in log:
            reports.append(Report(tool, "the tool stopped before its summary"))
        launches = launches[finished + 1 :]
    if launches:
        labels = "; ".join(label for label, _, _ in launches)
        reports.append(Report(tool, f"no time was left for {labels}"))
    return reports


def _launch_each(launches: list[_Launch], seconds: int) -> None:
    """In the process that the tool watches. It runs no kernel but those under test, and on
    arrays with no guard bytes, so that the tool sees any overrun."""
    signal.alarm(seconds)  # a hung kernel must free the GPU even if the tool is killed first
    device, stream = current_device(), Stream()
    for label, problem, steps in launches:
        print(f"{STARTED}{label}", flush=True)
        run = Launcher(steps, device)
        buffers = {o: Buffer(m.offset + m.extent[1]) for o, m in problem.operands.items()}
        places = {o: buffers[o].address + m.offset for o, m in problem.operands.items()}
        for operand, values in integer_operands(problem, seed=0).items():  # they steer the kernel
            matrix = problem.operands[operand]
            upload(values, buffers[operand], matrix.offset, matrix, stream)
        workspace = Buffer(run.workspace_bytes)
        run(address_list(places, workspace.address), stream.handle)
        stream.synchronize()
        print(f"{FINISHED}{label}", flush=True)
