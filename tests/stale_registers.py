"""Finds PTX that ptxas can compile wrongly: see "Rules to keep" in docs/kernels.md."""

import re
from collections import Counter

from harness.compiler.ptx import ptx_of
from harness.emulator.ptx import Register, parse_entry

_WRITES_NO_REGISTER = ("bra", "brx", "bar", "nanosleep")  # though their first operand may be one


def stale_reads(kernel):
    """The reads of a register that has one write, is also read after it, and starts undefined."""
    ptx = ptx_of(kernel)
    return [x for name in kernel.entries for x in _stale_reads(parse_entry(ptx, name).instructions)]


def _stale_reads(instructions):
    uses = [_written_and_read(instruction) for instruction in instructions]
    writes = Counter(register for written, _ in uses for register in written)
    unwritten = _maybe_unwritten(instructions, [written for written, _ in uses])
    early, late = {}, set()
    for place, registers in unwritten.items():
        for register in uses[place][1]:
            if registers >> register & 1:
                early.setdefault(register, instructions[place])
            else:
                late.add(register)
    return [early[register] for register in early.keys() & late if writes[register] == 1]


def _written_and_read(instruction):
    def registers(text):
        found = map(instruction.names.get, re.findall(r"[%\w$]+", text))
        return [each.number for each in found if isinstance(each, Register)]

    first, *rest = instruction.operands or [""]
    if first.startswith("[") or instruction.opcode.startswith(_WRITES_NO_REGISTER):
        first, rest = "", [first, *rest]
    return registers(first), registers(" ".join([*rest, instruction.guard or ""]))


def _maybe_unwritten(instructions, written):
    """Before each instruction, a bit for each register that some path has not written."""
    before, waiting = {0: -1}, [0]
    while waiting:
        place = waiting.pop()
        instruction = instructions[place]
        after = before[place] & ~sum(1 << register for register in set(written[place]))
        jumps = instruction.opcode.startswith("bra")
        ends = (jumps or instruction.opcode in ("ret", "exit", "trap")) and not instruction.guard
        targets = [instruction.names[instruction.operands[0]]] if jumps else []
        for target in targets if ends else [*targets, place + 1]:
            if target < len(instructions) and after & ~before.get(target, 0):
                before[target] = before.get(target, 0) | after
                waiting.append(target)
    return before
