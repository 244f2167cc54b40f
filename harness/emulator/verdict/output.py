"""Judges the output, and says where a wrong value came from."""

import re
from dataclasses import replace

import numpy as np

from harness.emulator.findings import Fault, Finding, spans
from harness.emulator.machine.boxes import Chain
from harness.emulator.machine.global_memory import Buffer, GlobalMemory
from harness.emulator.program import Array
from harness.emulator.verdict.multiplies import explain_multiplies
from harness.emulator.verdict.product import Inputs
from harness.emulator.verdict.reference import Reference
from harness.emulator.verdict.values import explain_fragments, miscounted, moved
from harness.spec.aspects.aspect import Group
from harness.spec.aspects.depth_groups import DepthGroups
from harness.spec.aspects.experts import Experts
from harness.spec.aspects.row_groups import RowGroups
from harness.spec.operands import Operand
from harness.spec.problem import Problem

_MOST_DOUBTS = 3
_ORDERING = re.compile(r"atom\.|red\.|ld\.(acquire|relaxed|volatile)|barrier\.cluster")
_UNSET_VARIABLE = (
    "No uninitialised memory was read, so look for a variable, such as a sum, that is used before "
    "it is set: here, such a one holds NaN."
)


def judge(
    output: Buffer,
    problem: Problem,
    inputs: Inputs,
    right: Reference,
    memory: GlobalMemory,
    chains: list[Chain],
) -> list[Finding]:
    """Of the first matrix of a batch that is not right: the cause, where one is found, and then
    the symptom."""
    offsets, elements = output.element_offsets(), output.elements()
    for index in np.ndindex(offsets.shape[:-2]):
        name, own = f"{output.name}{list(index) or ''}", right.at(index)
        got, writers = elements[index].astype(np.float64), output.writers[offsets[index]]
        if not output.is_set and not writers[own.stored].all():
            return [_not_written(name, writers, own.stored, memory)]
        if (stray := ~own.stored & (writers > 0)).any():
            message = f"{_region(name, stray)} are stored, and belong to no product."
            store = memory.stores[writers[stray][0]]
            return [Finding(Fault.OUT_OF_BOUNDS, message, (store.location,))]
        if own.wrong(got).any():
            return _explained(output, index, problem, inputs, own, memory, chains)
    return []


def _explained(
    output: Buffer,
    index: tuple[int, ...],
    problem: Problem,
    inputs: Inputs,
    right: Reference,
    memory: GlobalMemory,
    chains: list[Chain],
) -> list[Finding]:
    name, offsets = f"{output.name}{list(index) or ''}", output.element_offsets()[index]
    got, writers = output.elements()[index].astype(np.float64), output.writers[offsets]
    wrong = right.wrong(got)
    row, col = map(int, np.argwhere(wrong)[0])
    store, element = memory.stores.get(writers[row, col]), f"{name}[{row}, {col}]"
    symptom = Finding(
        Fault.WRONG_RESULT,
        f"{_region(name, wrong)} are wrong. {element} is {got[row, col]:.6g}, and should be "
        f"{right.want[row, col]:.6g}.",
        (store.location,) if store else (),
    )
    groups = problem.grouping.groups(problem.m, problem.k, inputs)
    group = next((g for g in groups if row in g.rows and index in ((), g.index)), None)
    if isinstance(problem.grouping, RowGroups):
        symptom = replace(symptom, message=f"{symptom.message} {_group_of(row, group)}")
    if race := _race_between_blocks(output, offsets[row, col], element, memory):
        return [race, symptom]
    if store and group and output.name == "D" and _is_traceable(problem):
        band = _band(writers, row, col, memory)
        cause = explain_multiplies(chains, row, col, problem.k, store, band, group.index)
        if cause := cause or explain_fragments(store, inputs):
            return [cause, symptom]
    if np.isnan(got[wrong]).any() and memory.doubts:
        return [*list(memory.doubts.values())[:_MOST_DOUBTS], symptom]
    if np.isnan(got[row, col]):
        return [replace(symptom, message=f"{symptom.message} {_UNSET_VARIABLE}")]
    is_plain = problem.flops and not problem.operations and not problem.aspects
    message = moved(name, got, wrong, right)
    if message := message or (miscounted(got, wrong, right, inputs) if is_plain else None):
        return [replace(symptom, message=f"{message} {symptom.message}")]
    if not got[wrong].any():
        return [replace(symptom, message=f"{symptom.message} Every wrong one is zero.")]
    return [symptom]


def _is_traceable(problem: Problem) -> bool:
    """Whether D[i, j] is a sum over all of A's row i and B's row j."""
    is_indirect = problem.interleaved or Operand.SOURCES in problem.operands
    return not is_indirect and not isinstance(problem.grouping, DepthGroups | Experts)


def _race_between_blocks(
    output: Buffer, offset: int, element: str, memory: GlobalMemory
) -> Finding | None:
    """Only in the last launch, and only if it has no way for blocks to take turns."""
    if output.earlier_writers[offset] <= memory.stores_before_launch:
        return None
    last, earlier = (memory.stores[of[offset]] for of in (output.writers, output.earlier_writers))
    may_take_turns = any(_ORDERING.match(each.opcode) for each in last.actor.program.instructions)
    if may_take_turns or last.actor.block_index == earlier.actor.block_index:
        return None
    message = (
        f"two blocks race to store {element}. Check where each block's tile ends, and to "
        "what its stores are clipped."
    )
    return Finding(Fault.WRONG_RESULT, message, (last.location, earlier.location))


def _group_of(row: int, group: Group | None) -> str:
    if group is None:
        return f"Row {row} is in no group."
    return f"Row {row} is in group {group.index[0]}, which has rows {spans(group.rows)}."


def _region(name: str, chosen: Array) -> str:
    rows, cols = (spans(np.flatnonzero(chosen.any(axis=axis))) for axis in (1, 0))
    count = f"{chosen.sum():,} of {name}'s {chosen.size:,} elements"
    return f"{count}, in rows {rows} and columns {cols},"


def _not_written(name: str, writers: Array, stored: Array, memory: GlobalMemory) -> Finding:
    missing = stored & (writers == 0)
    message = f"{_region(name, missing)} are never stored."
    if not writers.any():
        return Finding(Fault.NOT_WRITTEN, message)
    written = np.argwhere(writers)
    row, col = written[abs(written - np.argwhere(missing)[0]).sum(axis=1).argmin()]
    message += f" The nearest that is, {name}[{row}, {col}], is stored here."
    return Finding(Fault.NOT_WRITTEN, message, (memory.stores[writers[row, col]].location,))


def _band(writers: Array, row: int, col: int, memory: GlobalMemory) -> tuple[Array, Array]:
    def warpgroup(number: int) -> tuple[int, int] | None:
        site = memory.stores.get(number)
        return (site.actor.block_index, site.actor.index // 4) if site else None

    own = warpgroup(writers[row, col])
    rows, cols = (
        np.flatnonzero([warpgroup(number) == own for number in line])
        for line in (writers[:, col], writers[row])
    )
    return rows[abs(rows - row) < 64], cols[abs(cols - col) < 256]
