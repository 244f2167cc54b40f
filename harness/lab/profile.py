"""Profiles stages, and cuBLAS beside them, in one run of Nsight Compute."""

from collections.abc import Sequence
from pathlib import Path

from harness.lab import ncu
from harness.lab.entrant import Entrant, time_limit
from harness.spec.counters import Counters, Profile
from harness.spec.problem import Problem

_PASSES = 30  # ncu replays a launch once for each set of counters
_SECTIONS = ("SpeedOfLight", "MemoryWorkloadAnalysis", "Occupancy", "LaunchStats", "WarpStateStats")
_TOTALS = ("dram_read_bytes", "dram_write_bytes", "l2_bytes", "l2_read_bytes", "bank_conflicts")
_COUNTERS = (*_TOTALS, "tensor_pipe_percent", "l2_hit_percent", "occupancy_percent", "registers")


def profile(entrants: Sequence[Entrant], problem: Problem, report: Path) -> list[Profile]:
    seconds = 60 + _PASSES * time_limit(problem)
    (gpu, launch_counts), launches = ncu.record(
        "harness.lab.profile_target", (entrants, problem), report, seconds, _COUNTERS, _SECTIONS
    )
    ours = []
    for count in launch_counts:
        ours.append(counters_of(launches[:count]))
        launches = launches[count:]
    baseline = counters_of(launches) if launches else None
    return [
        Profile(entrant.name, str(problem), gpu, counters, baseline)
        for entrant, counters in zip(entrants, ours, strict=True)
    ]


def counters_of(launches: Sequence[ncu.Launched]) -> Counters:
    """Of the longest launch. Totals also count that function's other launches."""
    launch = ncu.longest(launches)
    function = launch["Kernel Name"]
    values = {name: ncu.counter_in(launch, name) for name in _COUNTERS}
    alike = [each for each in launches if each["Kernel Name"] == function]
    for name in _TOTALS:
        if values[name] is not None:
            values[name] = sum(ncu.counter_in(each, name) or 0 for each in alike)
    return Counters(function=function, stalls=ncu.top_stalls(launch), **values)
