"""One lane's arrival or TMA copy covers the other lanes' accesses only after a __syncwarp."""

import pytest
from test_grouped import NARROWING, TWO_CONSUMERS, TWO_SMS, ends, gathering_rows, rows_in
from test_grouped import run as run_grouped
from test_machine import run

from harness.emulator import Fault, emulate
from harness.emulator.machine.lanes import Unmet
from harness.spec import Problem
from harness.spec.dtypes import FP32
from harness.spec.matrix import Matrix
from harness.stage import KERNELS, Stage

SHARED = """__shared__ alignas(16) float s[32];
  __shared__ ptx::Mbarrier done, other;
  if (t == 0) done.init({count}), other.init(1), ptx::fence_mbarrier_init();
  if (t < 32) s[t] = x;
  ptx::fence_proxy_async();
  __syncthreads();
"""
STORE = """asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 128;"
  ::"l"(out), "r"(ptx::shared_address(s)) : "memory"); ptx::tma_store_commit();
  ptx::tma_store_wait_read<0>();"""
LOAD = """done.arrive_expect_tx(128); asm volatile(
  "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 128, [%2];"
  ::"r"(ptx::shared_address(s)), "l"(in), "r"(ptx::shared_address(&done)) : "memory");
  done.wait(0);"""


def fault_of(folder, first_warp, second_warp="", count=1):
    body = f"{SHARED.format(count=count)} if (t < 32) {{ {first_warp} }} else {{ {second_warp} }}"
    result = run(folder, body)
    if result.finished:
        return None
    assert result.findings[0].fault is Fault.RACE, result.findings[0]
    return result.findings[0].message


@pytest.mark.parametrize("sync", ["", "__syncwarp();"])
@pytest.mark.parametrize(
    ("first_warp", "second_warp"),
    [
        ("out[t] = s[t]; SYNC if (t == 0) done.arrive();", "done.wait(0); s[t - 32] = 0;"),
        ("s[t] = 1; SYNC if (t == 0) done.arrive();", "done.wait(0); out[t] = s[t - 32];"),
        (f"s[t] = 1; ptx::fence_proxy_async(); SYNC if (t == 0) {{ {STORE} }}", ""),
        (f"out[t] = s[t]; ptx::fence_proxy_async(); SYNC if (t == 0) {{ {LOAD} }}", ""),
    ],
    ids=["a release", "a hand-over", "a TMA store", "a TMA load"],
)
def test_a_missing_syncwarp_is_named(tmp_path, first_warp, second_warp, sync):
    message = fault_of(tmp_path, first_warp.replace("SYNC", sync), second_warp)
    assert message is None if sync else "put __syncwarp() before" in message


def test_a_shuffle_does_not_order_memory(tmp_path):
    reading = "out[t] = s[t] + __shfl_sync(~0u, x, 1); if (t == 0) done.arrive();"
    assert "__syncwarp" in fault_of(tmp_path, reading, "done.wait(0); s[t - 32] = 0;")


@pytest.mark.parametrize(("overwritten", "races"), [(16, False), (17, True)])
def test_an_arrival_covers_the_lanes_that_make_it(tmp_path, overwritten, races):
    writing = f"done.wait(0); if (t - 32 < {overwritten}) s[t - 32] = 0;"
    message = fault_of(tmp_path, "out[t] = s[t]; if (t < 16) done.arrive();", writing, count=16)
    assert bool(message) == races


def test_lanes_may_arrive_one_after_another(tmp_path):
    reading = "out[t] = s[t]; for (int j = 0; j < 32; ++j) if (t == j) done.arrive();"
    assert not fault_of(tmp_path, reading, "done.wait(0); s[t - 32] = 0;", count=32)


def test_a_fence_still_counts_after_another_arrival(tmp_path):
    writing = "s[t] = 1; ptx::fence_proxy_async(); if (t == 0) other.arrive(); __syncwarp();"
    assert not fault_of(tmp_path, f"{writing} if (t == 0) {{ {STORE} }}")


RELAXED = """asm volatile("mbarrier.arrive.relaxed.cta.shared::cta.b64 _, [%0];"
  ::"r"(ptx::shared_address(&done)) : "memory");"""


@pytest.mark.parametrize(
    ("releasing", "count"),
    [
        ("static __device__ int came; if (atomicAdd(&came, 1) == 31) done.arrive();", 1),
        (f"__threadfence_block(); if (t == 0) other.arrive(); {RELAXED}", 32),
        ("done.arrive_after_copies(); if (t == 0) other.arrive();", 32),
    ],
    ids=["by an atomic", "by a fence", "after its copies"],
)
def test_each_lane_may_release_its_own_read(tmp_path, releasing, count):
    reading = f"out[t] = s[t]; {releasing}"
    assert not fault_of(tmp_path, reading, "done.wait(0); s[t - 32] = 0;", count)


def test_a_missing_wait_is_not_blamed_on_a_syncwarp(tmp_path):
    writing = "s[t] = 1; if (t == 0) other.arrive(); __syncwarp(); if (t == 0) done.arrive();"
    late = 'for (int j = 0; j < 2000; ++j) asm volatile("fence.proxy.async;" ::: "memory");'
    assert "No barrier orders" in fault_of(tmp_path, writing, f"{late} out[t] = s[t - 32];")


def test_a_loop_of_arrivals_looks_at_each_read_once(tmp_path, monkeypatch):
    seen, part_of = [], Unmet.part_of
    monkeypatch.setattr(Unmet, "part_of", lambda *given: seen.append(1) or part_of(*given))
    loop = "for (int j = 0; j < 200; ++j) { out[t] += s[(t + j) % 32]; if (t == 0) done.arrive(); }"
    assert not fault_of(tmp_path, loop)
    assert len(seen) == 200


FORTY_GROUPS = rows_in(40, (200, 64, 64))  # 20 tiles a block, so its 16 mailboxes wrap round


@pytest.mark.parametrize(
    ("problem", "knobs"),
    [
        (FORTY_GROUPS, TWO_CONSUMERS),
        (FORTY_GROUPS, TWO_CONSUMERS | {"CLUSTER_N": 2}),
        (gathering_rows(FORTY_GROUPS), TWO_CONSUMERS),
        (FORTY_GROUPS.replace(d=Matrix.dense(200, 64, FP32)), NARROWING),
    ],
    ids=["a consumer with no rows", "in a cluster", "gathered", "a store from registers"],
)
def test_no_grouped_tile_is_posted_over_one_that_a_lane_still_reads(problem, knobs):
    run_grouped(problem, knobs, ends(*range(5, 205, 5)))


def test_no_dynamic_tile_is_posted_over_one_that_a_lane_still_reads():
    problem = Problem.gemm(200, 600, 64, "bf16").replace(d=Matrix.dense(200, 600, FP32))
    knobs = {"BLOCK_M": 64, "BLOCK_N": 32, "CONSUMERS": 1, "CLUSTER_M": 1, "SWAPPED": 1}
    steps = Stage(KERNELS / "persistent", knobs | {"DYNAMIC": 1}).steps(problem, TWO_SMS)
    findings = emulate(steps, problem, device=TWO_SMS).findings
    assert not findings, findings[0]
