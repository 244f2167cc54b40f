"""Runs a plan's launches, in order, on arrays in the emulated global memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from random import Random

import numpy as np

from harness.compiler.ptx import ptx_of
from harness.emulator.findings import Counted, Counts, Fault, Finding
from harness.emulator.instructions import Code, code_of
from harness.emulator.machine.boxes import Chain
from harness.emulator.machine.global_memory import Buffer, GlobalMemory
from harness.emulator.machine.grid import Grid
from harness.emulator.program import PARAMETERS, VARIABLES, Array, Program
from harness.emulator.ptx import parse_entry
from harness.emulator.scheduler import run_grid
from harness.emulator.sizes import SMALL_H100, check_size
from harness.emulator.verdict.output import judge
from harness.emulator.verdict.product import Inputs, outputs_of
from harness.emulator.verdict.reference import references, seeded_inputs
from harness.spec.device import DeviceSpec
from harness.spec.launch import ALPHA, BETA
from harness.spec.operands import C, D, Operand, Workspace
from harness.spec.problem import Problem
from harness.spec.program import Address, FactorBytes, Step

Buffers = dict[Operand | str, Buffer]  # a workspace goes by its name
_RING_FAULTS = (
    Fault.DEADLOCK,
    Fault.RACE,
    Fault.MISSING_WAIT,
    Fault.BARRIER_COUNT,
    Fault.EXITED_BLOCK,
    Fault.WRONG_RESULT,
)


@dataclass(frozen=True)
class Emulation:
    outputs: dict[Operand, Array]  # in their own types, with NaN wherever nothing was stored
    workspaces: dict[str, Array]  # the bytes of each, as the last launch left them
    findings: list[Finding]  # none for a right kernel; otherwise the likeliest cause first
    by_line: list[Counted]
    finished: bool  # or else a fault stopped it, and the output and the counts are partial

    @property
    def output(self) -> Array:
        return self.outputs[D]

    @property
    def counts(self) -> Counts:
        return sum((each.counts for each in self.by_line), Counts())


def emulate(
    steps: Sequence[Step],
    problem: Problem,
    inputs: Inputs | None = None,
    seed: int = 0,
    device: DeviceSpec = SMALL_H100,
    fp16_sums: bool = False,
) -> Emulation:
    """`steps` were planned for `device`. `seed` chooses the timing, and the default inputs.

    Raises `MachineError` for an instruction that is not modelled, and `InputError` for a problem
    that is too large. `fp16_sums` widens the bound, for a kernel that sums in fp16 on purpose.
    """
    require_fit(steps, problem)
    programs = [loaded(step) for step in steps]
    inputs = seeded_inputs(problem, seed) if inputs is None else inputs
    memory, random = GlobalMemory(), Random(seed)
    buffers = _allocate(memory, steps, problem, inputs)
    chains: list[Chain] = []
    grids: list[Grid] = []
    by_line: list[Counted] = []

    def result(findings: list[Finding], finished: bool) -> Emulation:
        outputs = {operand: buffers[operand].elements() for operand in outputs_of(problem)}
        spaces = {name: b.data[: b.high] for name, b in buffers.items() if isinstance(name, str)}
        return Emulation(outputs, spaces, _with_hints(findings, grids), by_line, finished)

    with np.errstate(all="ignore"):  # lanes that are switched off compute on anything
        for step, (program, code) in zip(steps, programs, strict=True):
            grids.append(grid := Grid(step, program, memory, random))
            memory.stores_before_launch = len(memory.stores)
            bind(grid, step, buffers, problem)
            findings = run_grid(grid, code, device)
            by_line += _take_counts(grid, len(grids) - 1)
            if findings:
                return result(findings + _doubts_behind(findings[0], memory), False)
            chains += grid.chains
        findings = []
        for operand, right in references(problem, inputs, fp16_sums).items():
            findings += judge(buffers[operand], problem, inputs, right, memory, chains)
    return result(findings, True)


def require_fit(steps: Sequence[Step], problem: Problem) -> None:
    """For a caller that makes its own inputs, which may be too large even to make."""
    check_size(problem, has_tensor_cores(steps))


def has_tensor_cores(steps: Sequence[Step]) -> bool:
    return any("mma" in each.opcode for step in steps for each in loaded(step)[0].instructions)


def _take_counts(grid: Grid, launch: int) -> list[Counted]:
    totals: dict[tuple[Path, int, str], Counts] = {}
    for instruction, runs in zip(grid.program.instructions, grid.runs, strict=True):
        if runs:
            counts = grid.memory.counts.pop(instruction, Counts())
            counts.instructions = runs
            key = (*grid.program.own_line(instruction), instruction.opcode)
            totals[key] = totals[key] + counts if key in totals else counts
    return [Counted(launch, *key, counts) for key, counts in totals.items()]


def loaded(step: Step) -> tuple[Program, Code]:
    assert step.kernel.recipe
    return _decoded(ptx_of(step.kernel), step.launch.entry, step.kernel.recipe.source)


@lru_cache(8)
def _decoded(ptx: str, entry: str, source: Path) -> tuple[Program, Code]:
    program = Program(parse_entry(ptx, entry), source)
    return program, code_of(program)


def _allocate(
    memory: GlobalMemory, steps: Sequence[Step], problem: Problem, inputs: Inputs
) -> Buffers:
    buffers: Buffers = {}
    for operand, matrix in problem.operands.items():
        is_input = operand not in outputs_of(problem)
        if operand is C and problem.in_place:
            buffers[C] = buffers[D]
            buffers[D].is_set = True
        else:
            buffers[operand] = memory.allocate(operand.name, matrix, not is_input, is_input)
        if is_input:
            buffers[operand].elements()[...] = inputs[operand]
    spaces = [a.memory for step in steps for a in step.addresses if isinstance(a.memory, Workspace)]
    for name, size in {s.name: s.bytes for s in sorted(spaces, key=lambda s: s.bytes)}.items():
        buffers[name] = memory.allocate(f"the workspace {name!r}", size, True, False)
    return buffers


def bind(grid: Grid, step: Step, buffers: Buffers, problem: Problem) -> None:
    """Fills the launch's parameters and its kernel's variables."""
    program = grid.program
    parameters = Buffer("the parameters", PARAMETERS, program.parameter_bytes, False, True)
    variables = Buffer("the kernel's variables", VARIABLES, program.variable_bytes, True, True)
    grid.memory.buffers |= {PARAMETERS: parameters, VARIABLES: variables}
    parameters.data[:] = variables.data[:] = 0
    for offset, initial in program.initial_values():
        variables.data[offset : offset + len(initial)] = list(initial)
    starts = [program.addresses[name] for name in program.entry.parameters]
    for position, offset, value in step.fields:
        address = starts[position] + offset
        if isinstance(value, Address):
            place = value.memory
            buffer = buffers.get(place.name if isinstance(place, Workspace) else place)
            if buffer and value.tiling:
                grid.tensor_maps[address] = buffer, value.tiling, value.offset
            value = (buffer.address + value.offset if buffer else 0).to_bytes(8, "little")
        elif isinstance(value, FactorBytes):  # the call's own, and not the one that was planned
            factor = {ALPHA: problem.alpha, BETA: problem.beta}[value.factor.index]
            value = np.float32(factor).tobytes()
        parameters.data[address - parameters.base :][: len(value)] = list(value)


def _doubts_behind(finding: Finding, memory: GlobalMemory) -> list[Finding]:
    """A wild address or an endless loop may come from a number that nothing had written."""
    if finding.fault not in (Fault.OUT_OF_BOUNDS, Fault.MISALIGNED, Fault.RUNAWAY):
        return []
    block = finding.locations[0].block
    return [doubt for doubt in memory.doubts.values() if doubt.locations[0].block == block][:1]


def _with_hints(findings: list[Finding], grids: list[Grid]) -> list[Finding]:
    repeated = next((grid.repeated_wait for grid in grids if grid.repeated_wait), None)
    if not findings or not repeated or findings[0].fault not in _RING_FAULTS:
        return findings
    (site, barrier), first = repeated, findings[0]
    message = (
        f"{first.message} Before this, the wait at {site.location} passed on a phase of {barrier} "
        "that the same warp had already waited for. A ring's slot and parity must be carried from "
        "lap to lap, and from tile to tile."
    )
    places = tuple(dict.fromkeys((*first.locations, site.location)))
    return [replace(first, message=message, locations=places), *findings[1:]]
