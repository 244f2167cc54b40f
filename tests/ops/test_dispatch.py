"""Which backend and configuration a problem gets, and the plan that follows."""

import math
import random
from dataclasses import replace

import pytest
from random_problems import random_config, random_problem
from support import with_layouts

from harness.kernels.families import FAMILIES, family_of, stored_form
from harness.kernels.family import Columns
from harness.kernels.gemm.dependent_launch import AT_ONCE
from harness.kernels.gemm.scheduler.partition import LONGEST_LAUNCH, SPLIT_K, partition
from harness.kernels.persistent.family import Persistent
from harness.kernels.repacking import after_repacking, repacked_inputs
from harness.kernels.skinny.family import Skinny
from harness.ops.custom.steps import custom_steps
from harness.ops.select import reuse
from harness.ops.select import tuned as tuning
from harness.ops.select.choice import BACKENDS, choose, custom_route
from harness.ops.select.ranking import best_config, is_candidate, likeliest, predicted, shortlist
from harness.ops.select.rules import untuned_preference
from harness.ops.select.tuned import tuned_for, user_table
from harness.spec import D, Problem, Workspace, ceil_div
from harness.spec.device import H100, DeviceSpec
from harness.spec.errors import Unsupported
from harness.spec.program import workspace_layout
from harness.storage.tuning_table import Environment, Tuned

A100 = DeviceSpec("A100", (8, 0), 108, 163 * 1024, (108,))
PROBLEM = Problem.gemm(4096, 4096, 4096, "bf16")
CONFIG = Persistent(128, 256, 2)
MOST_WORKSPACE = 64 << 20
each_backend = pytest.mark.parametrize("backend", BACKENDS)


def tuned(winner):
    return Tuned(winner, stored_form(CONFIG), 10.0, "ab" * 64, 4096, 12.0)


@pytest.fixture(autouse=True)
def nothing_used_yet(monkeypatch):
    monkeypatch.setattr(reuse, "_USED", {})


@each_backend
@pytest.mark.parametrize("winner", ["custom", "cublas"])
def test_auto_takes_the_winner_and_each_backend_its_own_tuned_best(winner, backend):
    choice = choose(PROBLEM, H100, backend, tuned(winner))
    assert choice.backend == (winner if backend == "auto" else backend)
    assert ("ours at 10.0 us and cuBLASLt at 12.0 us" in choice.reason) == (backend == "auto")
    if choice.backend == "custom":
        assert (choice.config, choice.algorithm) == (CONFIG, None)
    else:
        assert (choice.config, choice.algorithm.workspace_bytes) == (None, 4096)


@pytest.mark.parametrize("entry", [None, replace(tuned("cublas"), config=None)])
def test_until_ours_is_timed_auto_follows_the_rules(entry):
    backend, reason = untuned_preference(PROBLEM)
    choice = choose(PROBLEM, H100, "auto", entry)
    assert choice.backend == (backend or "custom")
    assert reason in choice.reason


@pytest.mark.parametrize(
    "damage",
    [
        {"config": stored_form(CONFIG) | {"block_q": 1}},
        {"config": {"family": "persistent", "revision": 1}},
        {"config": stored_form(CONFIG) | {"family": "other"}},
        {"config": stored_form(CONFIG) | {"revision": 0}},
        {"config": stored_form(CONFIG) | {"block_n": "wide"}},
        {"config": stored_form(CONFIG) | {"schedule": 2}},
        {"config": stored_form(CONFIG) | {"block_n": 17}},
        {"config": stored_form(CONFIG) | {"consumers": 0}},
        {"config": stored_form(Skinny(64, 32, 1, splits=0))},
        {"algorithm": "abcd"},
    ],
    ids=str,
)
def test_a_damaged_entry_warns_and_is_not_used(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMM_STAIRCASE_TUNING", str(tmp_path / "tuning.json"))
    environment = Environment(H100.name, "13.0", "13.1.0", "sources")
    monkeypatch.setattr(tuning, "environment_of", lambda _: environment)
    user_table().store(environment, PROBLEM.key, tuned("custom"))
    assert tuned_for(PROBLEM, H100) == tuned("custom")
    user_table().store(environment, PROBLEM.key, replace(tuned("custom"), **damage))
    with pytest.warns(UserWarning, match=r"tuning\.json has .* passed over.*--again"):
        left = tuned_for(PROBLEM, H100)
    (part,) = damage
    assert getattr(left, part) is None
    assert left.config or left.algorithm


def test_adding_in_place_never_takes_cublaslts_fused_call():
    problem = replace(PROBLEM, c=PROBLEM.d, beta=1.0, in_place=True)
    assert choose(problem, H100, "auto", tuned("cublas")).backend == "custom"
    assert choose(problem, H100, "cublas", tuned("cublas")).algorithm is None


def test_a_part_of_the_gpu_gets_only_clusters_that_fit_it():
    part = replace(H100, sms=16, resident_clusters=(16, 8, 0, 0, 0, 0, 0, 0))
    for config in shortlist(Problem.gemm(16, 256, 16384, "bf16"), part):
        assert (config.splits if isinstance(config, Skinny) else config.cluster) <= 2


def test_untuned_each_backend_takes_its_own_first_pick():
    problem = Problem.gemm(35, 79, 19)
    ours, theirs = (choose(problem, H100, backend, None) for backend in ("custom", "cublas"))
    assert (ours.backend, ours.config) == ("custom", best_config(after_repacking(problem), H100))
    assert custom_route(problem, ours).name == f"repack A + repack B + {ours.config}"
    assert (theirs.backend, theirs.algorithm) == ("cublas", None)


@pytest.mark.parametrize(
    ("problem", "device", "reason"),
    [(Problem.gemm(64, 64, 64, "fp32"), H100, "fp32"), (PROBLEM, A100, "need Hopper")],
)
def test_what_our_kernels_cannot_do_falls_back_only_on_auto(problem, device, reason):
    choice = choose(problem, device, "auto", tuned("custom"))
    assert choice.backend == "cublas"
    assert reason in choice.reason
    with pytest.raises(Unsupported, match=f'{reason}.*backend="auto"'):
        choose(problem, device, "custom", None)


@each_backend
@pytest.mark.parametrize("device", [H100, A100], ids=["H100", "A100"])
@pytest.mark.parametrize(
    ("shape", "route", "entries"),
    [
        ((8, 8, 0), "epilogue kernel", ["finish"]),
        *((shape, "nothing", []) for shape in [(0, 8, 8), (8, 0, 8), (0, 0, 0)]),
    ],
)
def test_with_nothing_to_multiply_no_gemm_runs(shape, route, entries, device, backend):
    problem = Problem.gemm(*shape)
    choice = choose(problem, device, backend, None)
    assert (choice.backend, choice.config) == ("custom", None)
    assert custom_route(problem, choice).name == route
    assert [step.launch.entry for step in custom_steps(problem, None, device)] == entries


def test_a_built_kernel_is_reused_only_if_it_is_about_as_fast():
    close, slow = replace(CONFIG, cluster_m=2), Persistent(64, 32, 1)
    best, near = sorted([CONFIG, close], key=lambda config: predicted(PROBLEM, [config], H100))
    assert reuse.built_or(slow, PROBLEM, H100) == slow
    assert reuse.built_or(best, PROBLEM, H100) == best
    assert reuse.built_or(near, Problem.gemm(4000, 4096, 4096, "bf16"), H100) == best


@pytest.mark.parametrize(
    ("problem", "config"),
    [
        (PROBLEM, replace(CONFIG, schedule=SPLIT_K)),
        (PROBLEM, Skinny(64, 32, 1, splits=2)),
        (Problem.gemm(4096, 4096, 4096, "fp16"), Persistent(64, 32, 1)),
    ],
    ids=str,
)
def test_a_kernel_of_another_type_or_order_of_sums_is_not_reused(problem, config):
    reuse.built_or(CONFIG, PROBLEM, H100)
    assert reuse.built_or(config, problem, H100) == config


@pytest.mark.parametrize("seed", range(20))
def test_a_shortlist_is_short_sensible_and_starts_with_the_best(seed):
    problem = after_repacking(random_problem(seed, most=9000))
    configs, tried = likeliest(problem, H100), shortlist(problem, H100)
    times = predicted(problem, configs, H100)
    assert predicted(problem, tried[: len(configs)], H100) == times
    assert len(set(tried)) == len(tried) <= 36
    assert all(is_candidate(config, problem, H100) for config in tried)
    assert 0 < times[0] == min(times) <= max(times) < math.inf


@pytest.mark.parametrize("seed", range(20))
def test_the_model_divides_the_work_as_the_plan_does(seed):
    problem = after_repacking(random_problem(seed, most=9000))
    configs = random.Random(seed).sample(FAMILIES["persistent"].configs(problem).configs, 100)
    work = FAMILIES["persistent"].work(problem, Columns(configs), H100, problem.m)
    for index, config in enumerate(configs):
        height, width = (config.block_m, config.block_n)[:: -1 if config.swapped else 1]
        width //= 2 if problem.up else 1
        down = ceil_div(problem.m, height * config.cluster_m)
        tiles = down * ceil_div(problem.n, width * config.cluster_n)
        steps = ceil_div(problem.k * problem.dtype.size, 128)
        workers = H100.clusters_that_fit(config.cluster_m * config.cluster_n)
        shared_out = partition(tiles, steps, workers, config.schedule)
        rounds = ceil_div(shared_out.whole_tiles, shared_out.workers)
        modelled = (work.tiles[index], work.steps, work.split_tiles[index], work.rounds[index])
        assert modelled == (tiles, steps, shared_out.split_tiles, rounds), config
        if shared_out.split_tiles and work.is_sensible[index]:
            assert work.split_steps[index] == shared_out.steps_per_split, config


def assert_no_needless_launch(launches, problem):
    """One multiply, or as few as a long problem needs, and then at most one reduction."""
    multiplies = launches[:-1] if launches[-1].entry == "reduce" else launches
    assert {launch.entry for launch in multiplies} in ({"gemm"}, {"skinny"}), problem
    runs = [launch.args["partition"] for launch in multiplies if launch.entry == "gemm"]
    steps = sum(ceil_div(run.tiles, run.workers) * run.steps for run in runs)
    assert len(multiplies) <= max(1, ceil_div(steps, LONGEST_LAUNCH)), problem


def assert_a_sound_plan(problem, config):
    steps = custom_steps(problem, config, H100)
    copies = repacked_inputs(problem)
    room = sum(copy.extent[1] for copy, _ in copies.values())
    assert workspace_layout(steps)[1] <= MOST_WORKSPACE + room, problem
    assert_no_needless_launch([step.launch for step in steps[len(copies) :]], problem)
    multiply = {address.memory for step in steps[len(copies) :] for address in step.addresses}
    assert D in multiply, problem
    assert not multiply & set(copies), problem
    for step, (copy, _) in zip(steps, copies.values(), strict=False):
        (target,) = (x.memory for x in step.addresses if isinstance(x.memory, Workspace))
        assert target in multiply, problem
        assert target.bytes >= copy.extent[1], problem


@pytest.mark.parametrize("seed", range(6))
def test_a_plan_for_any_layout_reads_its_copies_and_keeps_within_the_workspace(seed):
    problem = random_problem(seed)
    assert_a_sound_plan(problem, random_config(seed, problem))


def test_the_largest_parts_keep_within_the_workspace():
    configs = [c for c in FAMILIES["persistent"].configs(PROBLEM).configs if c.schedule == SPLIT_K]
    config, draw = max(configs, key=lambda c: c.block_m * c.block_n), random.Random(0)
    for _ in range(200):
        shape = (draw.randint(1, 9000), 8 * draw.randint(1, 1000), draw.randint(2, 70000))
        assert_a_sound_plan(Problem.gemm(*shape, "bf16"), config)


@pytest.mark.parametrize("epilogue", ["none", "bias_gelu", "gated_silu"])
@pytest.mark.parametrize(("n", "k"), [(4096, 4096), (50257, 768), (79, 19), (8, 8)])
@pytest.mark.parametrize("transposed", ["", "b"])
def test_m_alone_never_changes_a_kernels_defines(n, k, epilogue, transposed):
    def defines(m):
        problem = Problem.dense("gemm", (m, n, k), "bf16", epilogue)
        layouts = {name: {"transposed": True} for name in transposed}
        return after_repacking(with_layouts(problem, **layouts)).defines

    for m in (1, 2, 7, 64, 129, 100_000):
        assert defines(m) == defines(4096), m


def test_only_tuning_turns_to_zigzag_and_only_on_large_problems():
    assert "zigzag" not in str(best_config(PROBLEM, H100))
    assert all(c.zigzag for c in shortlist(PROBLEM, H100) if c.kernel == "persistent")
    assert not any(
        "zigzag" in str(c) for c in shortlist(Problem.gemm(16, 28672, 4096, "bf16"), H100)
    )


def test_another_lead_needs_no_compile_and_changes_only_the_lead():
    problem = Problem.gemm(16, 4096, 4096, "bf16")
    early = Skinny(64, 16, 1, splits=2, swapped=1, half_ring=1, lead_us=AT_ONCE)
    plans = [
        custom_steps(problem, config, H100)
        for config in (*family_of(early).tunings(problem, early, H100)[1:], early)
    ]
    assert len({step.kernel for (step,) in plans}) == 1
    leads = [step.launch.args["overlap"].lead_steps for (step,) in plans]
    assert leads == sorted(set(leads))
    assert len(leads) > 2


def test_a_launch_that_starts_beside_a_stream_of_weights_does_not_prefetch():
    early = Skinny(64, 16, 1, splits=2, swapped=1, half_ring=1, lead_us=AT_ONCE)

    def prefetched(n, config):
        (step,) = custom_steps(Problem.gemm(16, n, 4096, "bf16"), config, H100)
        return step.launch.args["overlap"].prefetch_steps

    assert prefetched(4096, early) == 0
    assert prefetched(256, early) > 0  # these weights stay in L2 throughout
    assert prefetched(4096, replace(early, lead_us=6)) > 0


@pytest.mark.parametrize(
    ("shape", "transposed", "backend"),
    [
        ((16, 8192, 8192), "", "custom"),
        ((8, 16448, 4480), "a", "custom"),
        ((8, 16448, 448), "a", "cublas"),
        ((16, 384, 128), "", "custom"),
        ((512, 16, 4096), "", "cublas"),
        ((512, 4096, 16), "", "cublas"),
        ((512, 640, 4480), "", "custom"),
        ((5112, 2400, 5464), "", "custom"),
        ((16384, 16384, 16384), "", "custom"),
        ((128, 23936, 186), "ab", "custom"),
        ((45, 3358, 7949), "ab", "cublas"),
        ((750, 1140, 350), "", "custom"),
    ],
)
def test_untuned_auto_takes_ours_where_it_usually_wins(shape, transposed, backend):
    layouts = {name: {"transposed": True} for name in transposed}
    problem = with_layouts(Problem.gemm(*shape, "bf16"), **layouts)
    assert choose(problem, H100, "auto", None).backend == backend
