"""What a warp's lanes do together: shuffles, votes and reductions, and the warp's registers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from harness.emulator.instructions.decoding import (
    Decoder,
    Family,
    Operation,
    Outcome,
    Source,
    Target,
    collective,
)
from harness.emulator.machine.grid import LANES, Signal, Wait, Warp, mask_of
from harness.emulator.machine.ordering import Site
from harness.emulator.program import Array

family = Family()

_SETMAXNREG_IGNORED = ("7504", "7505", "7508")  # notes of ptxas
_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def _value_and_predicate(d: Decoder) -> tuple[Target, Target]:
    value, _, predicate = d.text(0).partition("|")
    return d.target(value.strip(), "b32"), d.target(predicate.strip() or "_", "pred")


def _partners(warp: Warp, members: Source) -> Array:
    """Row i says which lanes take part with lane i."""
    return (members(warp)[:, None] >> LANES & 1).astype(bool) & mask_of(warp.active)


@family.form(r"shfl\.sync\.(up|down|bfly|idx)\.b32")
def _shuffle(d: Decoder, mode: str) -> Operation:
    write, write_valid = _value_and_predicate(d)
    value, operand, control, members = (d.source(i, "u32") for i in range(1, 5))

    def run(warp: Warp) -> None:
        b, c = operand(warp).astype(np.int64) & 31, control(warp).astype(np.int64)
        segment = c >> 8 & 31
        first = LANES & segment
        bound = first | c & 31 & ~segment
        lane = {"up": LANES - b, "down": LANES + b, "bfly": LANES ^ b, "idx": first | b & ~segment}[
            mode
        ]
        valid = lane >= bound if mode == "up" else lane <= bound
        write(warp, value(warp).take(np.where(valid, lane, LANES)))
        write_valid(warp, valid)

    return collective(run, members)


@family.form(r"vote\.sync\.(all|any|uni|ballot)\.(pred|b32)")
def _vote(d: Decoder, mode: str, kind: str) -> Operation:
    write, vote, members = d.target(0, kind), d.source(1, "pred"), d.source(2, "u32")

    def run(warp: Warp) -> None:
        partners = _partners(warp, members)
        ayes, noes = partners & vote(warp), partners & ~vote(warp)
        results: dict[str, Callable[[], Any]] = {
            "all": lambda: ~noes.any(axis=1),
            "any": lambda: ayes.any(axis=1),
            "uni": lambda: ~(ayes.any(axis=1) & noes.any(axis=1)),
            "ballot": lambda: (ayes << LANES).sum(axis=1).astype(np.uint32),
        }
        write(warp, results[mode]())

    return collective(run, members)


@family.form(rf"redux\.sync\.({'|'.join(_REDUCTIONS)})\.([bsu]32)")
def _reduce(d: Decoder, name: str, kind: str) -> Operation:
    write, read, members = d.target(0, kind), d.source(1, kind), d.source(2, "u32")

    def run(warp: Warp) -> None:
        values = read(warp)
        results = [
            _REDUCTIONS[name].reduce(values[row]) if row.any() else 0
            for row in _partners(warp, members)
        ]
        write(warp, np.array(results).astype(values.dtype))

    return collective(run, members)


@family.form(r"match\.any\.sync\.(b32|b64)")
def _match(d: Decoder, kind: str) -> Operation:
    write, read, members = d.target(0, "b32"), d.source(1, kind), d.source(2, "u32")

    def run(warp: Warp) -> None:
        alike = _partners(warp, members) & (read(warp)[:, None] == read(warp))
        write(warp, (alike << LANES).sum(axis=1).astype(np.uint32))

    return collective(run, members)


@family.form(r"elect\.sync")
def _elect(d: Decoder) -> Operation:
    (write_leader, write_elected), members = _value_and_predicate(d), d.source(1, "u32")

    def run(warp: Warp) -> None:
        leaders = _partners(warp, members).argmax(axis=1)
        write_leader(warp, leaders.astype(np.uint32))
        write_elected(warp, leaders == LANES)

    return collective(run, members)


@family.form(r"activemask\.b32")
def _active_mask(d: Decoder) -> Operation:
    write = d.target(0, "b32")
    return lambda warp: write(warp, np.full(32, warp.active, np.uint32))


@family.form(r"bar\.warp\.sync")
def _sync_warp(d: Decoder) -> Operation:
    def meet(warp: Warp, lanes: int) -> None:
        warp.sync_lanes()
        warp.unmet.keep_only(warp.live & ~lanes)

    together = collective(lambda warp: meet(warp, warp.active), d.source(0, "u32"))

    def run(warp: Warp) -> Outcome:
        if together(warp) is None:
            return None
        # Unlike an `.aligned` instruction, it also meets its like in another branch.
        others = [path for path in warp.paths if path is not warp.path]
        waiting_at = [d.program.instructions[path.pc] for path in others if path.gathering]
        if others and [each.opcode for each in waiting_at] == [d.instruction.opcode] * len(others):
            for path in others:
                path.pc, path.gathering = path.pc + 1, False
            meet(warp, warp.live)
            return Signal.REGROUP
        return Signal.GATHER

    return run


@family.form(r"setmaxnreg\.(?:inc|dec)\.sync\.aligned\.u32")
def _set_registers(d: Decoder) -> Operation:
    wanted = int(d.text(0), 0)

    def run(warp: Warp) -> Outcome:
        block = warp.block
        if any(note.code.endswith(_SETMAXNREG_IGNORED) for note in warp.grid.kernel.notes):
            return None

        def passes() -> bool:
            if wanted - warp.register_limit > block.spare_registers:
                return False
            block.spare_registers -= wanted - warp.register_limit
            warp.register_limit = wanted
            return True

        def explain() -> str:
            limits = " + ".join(str(other.register_limit) for other in block.warps[::4])
            return (
                f"setmaxnreg to raise its registers to {wanted}. The warpgroups hold {limits}, and "
                f"together they may never have more than the {warp.grid.registers} each that the "
                "block started with."
            )

        return Wait(Site(d.instruction, warp), passes, lambda: (explain(), []), is_the_cause=True)

    return collective(run)
