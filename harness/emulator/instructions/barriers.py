"""Named barriers, the cluster's barrier, fences, and the wait for the launch before."""

import numpy as np

from harness.emulator.findings import Fault, FaultError, Location, spans
from harness.emulator.instructions.decoding import (
    Decoder,
    Family,
    Operation,
    Outcome,
    collective,
    first_lane,
    nothing,
)
from harness.emulator.machine.grid import Block, Meeting, Wait, Warp, mask_of
from harness.emulator.machine.ordering import LAUNCH_BEFORE, Site

family = Family()


def settle_meetings(block: Block) -> None:
    """Ends those that everybody has reached. A warp that has exited is not waited for."""
    cluster = block.cluster
    block.grid.progress += 1
    for number, meeting in list(block.meetings.items()):
        if meeting.threads:
            meeting.is_over = 32 * len(meeting.warps) >= meeting.threads
        else:
            meeting.is_over = not _absent(meeting, block.warps)
        if meeting.is_over:
            del block.meetings[number]
    if cluster.meeting and not _absent(cluster.meeting, cluster.warps):
        cluster.meeting.is_over, cluster.meeting = True, None
        for each in cluster.blocks:  # even a relaxed barrier shows that these have been made
            each.must_outlive = [access for access in each.must_outlive if access.why_unfinished]


def _absent(meeting: Meeting, warps: list[Warp]) -> list[Warp]:
    return [warp for warp in warps if warp.live and warp not in meeting.warps]


def _leave(warp: Warp, meeting: Meeting) -> bool:
    if meeting.is_over:
        warp.acquire(meeting.known)
        warp.sync_lanes()
    return meeting.is_over


def _require_one_place(meeting: Meeting, site: Site, which: int) -> None:
    """An H100 only counts the warps, but the compiler may rely on the promise."""
    meeting.aligned_wait = first = meeting.aligned_wait or site
    if first.instruction is not site.instruction:
        raise FaultError(
            Fault.DIVERGENT_BARRIER,
            f"it waits at barrier {which}, where another warp waits at another instruction. All "
            "must run the same __syncthreads or bar.sync: move it out of the branches, or use "
            "ptx::barrier_sync.",
            first.location,
        )


@family.form(
    r"(bar|barrier)(?:\.cta)?\.(sync|arrive|red\.(?:popc|and|or))(\.aligned)?(?:\.(u32|pred))?"
)
def _named_barrier(
    d: Decoder, name: str, action: str, aligned: str | None, result: str | None
) -> Operation:
    is_aligned_wait = action != "arrive" and (name == "bar" or aligned)
    operands = d.operands[1:-1] if result else d.operands
    number, threads = (d.source(text, "u32") for text in [*operands, "0"][:2])
    write, vote = (
        d.target(0 if result else "_", result or "u32"),
        d.source(-1 if result else "0", "pred"),
    )

    def run(warp: Warp) -> Outcome:
        block, which, count = warp.block, first_lane(warp, number), first_lane(warp, threads)
        meeting = block.meetings.setdefault(which, Meeting(warp.clock.copy(), threads=count))
        everybody = 32 * len(block.warps)
        if count % 32 or which > 15 or (count or everybody) != (meeting.threads or everybody):
            raise FaultError(
                Fault.BARRIER_COUNT,
                f"it meets {count or everybody} threads at barrier {which}, where "
                f"{meeting.threads or everybody} are expected. A barrier is numbered 0 to 15, and "
                "all who use it must give the same multiple of 32.",
            )
        if is_aligned_wait:
            _require_one_place(meeting, Site(d.instruction, warp), which)
        np.maximum(meeting.known, warp.release(), out=meeting.known)
        warp.settle_lanes()
        meeting.warps.append(warp)
        meeting.votes += vote(warp)[mask_of(warp.active)].tolist()
        settle_meetings(block)

        def passes() -> bool:
            if result and meeting.is_over:
                tally = {"red.popc": sum, "red.and": all, "red.or": any}[action](meeting.votes)  # type: ignore[operator]
                warp.active = warp.live
                write(warp, np.full(32, tally, bool if result == "pred" else np.uint32))
            return _leave(warp, meeting)

        def explain() -> tuple[str, list[Location]]:
            came = spans(sorted(other.index for other in meeting.warps))
            wanted = count or 32 * sum(bool(other.live) for other in block.warps)
            return (
                f"barrier {which}, which expects {wanted} threads. Only warps {came} have come.",
                [],
            )

        return None if action == "arrive" else Wait(Site(d.instruction, warp), passes, explain)

    return collective(run)


@family.form(r"barrier\.cluster\.arrive(?:\.release|(\.relaxed))?(?:\.aligned)?")
def _cluster_arrive(d: Decoder, relaxed: str | None) -> Operation:
    def run(warp: Warp) -> None:
        cluster = warp.block.cluster
        meeting = cluster.meeting = cluster.meeting or Meeting(np.zeros_like(warp.clock))
        np.maximum(meeting.known, warp.fenced if relaxed else warp.release(), out=meeting.known)
        meeting.known[LAUNCH_BEFORE] |= warp.clock[LAUNCH_BEFORE]
        warp.settle_lanes()
        meeting.warps.append(warp)
        warp.cluster_meeting = meeting
        settle_meetings(warp.block)

    return collective(run)


@family.form(r"barrier\.cluster\.wait(?:\.acquire)?(?:\.aligned)?")
def _cluster_wait(d: Decoder) -> Operation:
    def run(warp: Warp) -> Outcome:
        meeting, warp.cluster_meeting = warp.cluster_meeting, None
        if meeting is None:
            raise FaultError(Fault.DEADLOCK, "it waits at the cluster's barrier without arriving.")

        def explain() -> tuple[str, list[Location]]:
            absent = _absent(meeting, warp.block.cluster.warps)
            block = absent[0].block
            warps = spans(other.index for other in absent if other.block is block)
            return f"the cluster's barrier. Warps {warps} of block {block.index} have not come.", []

        return Wait(Site(d.instruction, warp), lambda: _leave(warp, meeting), explain)

    return collective(run)


@family.form(r"fence\.proxy\.async(?:\.shared::(?:cta|cluster))?")
def _proxy_fence(d: Decoder) -> Operation:
    return Warp.fence_proxy


@family.form(
    r"membar\.(?:cta|gl|sys)|fence(?:\.mbarrier_init)?(?:\.(?:sc|acq_rel|release))?"
    r"(?:\.sync_restrict::shared::cta)?\.(?:cta|cluster|gpu|sys)"
)
def _release_fence(d: Decoder) -> Operation:
    def run(warp: Warp) -> None:
        warp.fenced = warp.release()
        warp.settle_lanes()

    return run


@family.form(
    r"fence\.acquire\.[\w.:]+|fence\.proxy\.async\.global|griddepcontrol\.launch_dependents"
)
def _changes_nothing(d: Decoder) -> Operation:
    """Every wait acquires here, and any dependent launch is taken to start at once."""
    return nothing


@family.form(r"griddepcontrol\.wait")
def _await_launch_before(d: Decoder) -> Operation:
    def run(warp: Warp) -> None:
        warp.clock[LAUNCH_BEFORE] = 1

    return run
