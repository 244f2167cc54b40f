"""Runs a stage in the emulator, and notes what its warps do at chosen instructions."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from unittest import mock

from harness.emulator import SMALL_H100, emulate, run
from harness.emulator.instructions.decoding import Decoder, Operation, Outcome
from harness.emulator.instructions.mbarrier import barrier_at
from harness.emulator.machine.grid import Grid, Signal, Wait, Warp, lanes_of, numbers_of
from harness.emulator.program import RANK_SHIFT, SHARED_START
from harness.emulator.scheduler import run_grid
from harness.emulator.verdict.product import Inputs
from harness.spec import Kernel, Problem
from harness.spec.device import H100
from harness.spec.errors import KernelError
from harness.stage import Stage, find_stage

Reader = Callable[[Decoder, Warp], Any]  # called just before the instruction runs


class Event(NamedTuple):
    block: int
    warp: int
    instruction: str  # the pattern that matched it
    value: Any


class Phase(NamedTuple):
    """The phase that an mbarrier is in."""

    barrier: str
    number: int


class Load(NamedTuple):
    operand: str
    row: int
    k: int
    rows: int
    bytes: int
    offset: int  # in shared memory
    ranks: list[int]  # of the blocks that receive it
    phase: Phase
    outer: list[int]  # its place in a batch


def built(number: str) -> Kernel:
    stage = find_stage(number)
    return stage.build((stage.problems or [Problem.gemm(256, 256, 256)])[0], H100)


def record(
    stage: Stage,
    problem: Problem,
    readers: Mapping[str, Reader],
    sms: int,
    inputs: Inputs | None = None,
) -> list[Event]:
    """Each warp's events, in its own order. `readers` go by a pattern for the opcode's start."""
    device = replace(SMALL_H100, sms=sms, resident_clusters=tuple(sms // n for n in range(1, 9)))
    events: list[Event] = []

    def watched(grid: Grid, code: list[Operation], *rest: Any) -> Any:
        return run_grid(
            grid, [_watching(grid, code, pc, readers, events) for pc in range(len(code))], *rest
        )

    with mock.patch.object(run, "run_grid", watched):
        findings = emulate(stage.steps(problem, device), problem, inputs, device=device).findings
    if findings:
        raise KernelError(f"{stage.name} is wrong, so it cannot be drawn: {findings[0]}")
    return sorted(events, key=lambda event: event[:2])


def _watching(
    grid: Grid, code: list[Operation], pc: int, readers: Mapping[str, Reader], events: list[Event]
) -> Operation:
    instruction = grid.program.instructions[pc]
    pattern = next((each for each in readers if re.match(each, instruction.opcode)), None)
    if pattern is None:
        return lambda warp: code[pc](warp)  # an entry is replaced when it is first decoded
    decoder = Decoder(instruction, grid.program)
    guard = decoder.source(instruction.guard or "1", "pred")

    def watch(warp: Warp) -> Outcome:
        active = warp.active
        warp.active &= lanes_of(guard(warp))
        is_run, value = bool(warp.active), readers[pattern](decoder, warp) if warp.active else None
        warp.active = active
        outcome = code[pc](warp)
        will_retry = outcome is Signal.GATHER or (isinstance(outcome, Wait) and outcome.polled)
        if is_run and not will_retry:
            events.append(Event(warp.block_index, warp.index, pattern, value))
        return outcome

    return watch


def nothing(decoder: Decoder, warp: Warp) -> None:
    """For an instruction whose operands do not matter."""


def operand(decoder: Decoder, warp: Warp, which: int | str) -> int:
    """As its first lane has it."""
    return decoder.source(which, "u32")(warp).item(numbers_of(warp.active)[0])


def phase_at(decoder: Decoder, warp: Warp, which: int) -> Phase:
    address = decoder.address(which, "shared")(warp).item(numbers_of(warp.active)[0])
    barrier = barrier_at(warp, address)[1]
    return Phase(barrier.name, barrier.phase)


def tma_load(decoder: Decoder, warp: Warp) -> Load:
    lane = numbers_of(warp.active)[0]
    buffer, tiling, _ = warp.grid.tensor_maps[decoder.address(1, None)(warp).item(lane)]
    k, row, *outer = (operand(decoder, warp, item) for item in decoder.items(decoder.items(1)[1]))
    is_multicast = "multicast" in decoder.instruction.opcode
    mask = decoder.source(3, "u16")(warp).item(lane) if is_multicast else 1 << warp.block.rank
    return Load(
        buffer.name.upper(),
        row,
        k,
        tiling.box[1],
        tiling.box[0] * tiling.box[1] * tiling.dtype.size,
        decoder.address(0, "shared")(warp).item(lane) % (1 << RANK_SHIFT) - SHARED_START,
        [rank for rank in range(mask.bit_length()) if mask >> rank & 1],
        phase_at(decoder, warp, 2),
        outer,
    )
