"""Runs a kernel's PTX on the CPU, and names what is wrong with it. See docs/emulator.md."""

from harness.emulator.findings import Counted, Counts, Fault, Finding, Location
from harness.emulator.run import Emulation, emulate
from harness.emulator.sizes import SMALL_H100, small_problem
from harness.emulator.verdict.reference import reference, references, seeded_inputs

__all__ = [
    "SMALL_H100",
    "Counted",
    "Counts",
    "Emulation",
    "Fault",
    "Finding",
    "Location",
    "emulate",
    "reference",
    "references",
    "seeded_inputs",
    "small_problem",
]
