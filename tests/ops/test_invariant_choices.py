"""Whatever is chosen for a batch-invariant problem sums in one order, at every M."""

from dataclasses import replace

import pytest

from harness.kernels.experts.family import ExpertLayer
from harness.kernels.families import config_from, family_of, stored_form
from harness.kernels.gemm.family import in_runs
from harness.kernels.gemm.scheduler.partition import SPLIT_K
from harness.kernels.grouped.family import Grouped
from harness.kernels.persistent.family import Persistent
from harness.kernels.repacking import after_repacking
from harness.kernels.skinny.family import Skinny
from harness.ops.select import reuse
from harness.ops.select.choice import choose
from harness.ops.select.layers import builds_for
from harness.ops.select.ranking import is_candidate, shortlist
from harness.spec import BlockScales, Problem, RowGroups
from harness.spec.aspects.batch import Batch
from harness.spec.aspects.experts import Experts
from harness.spec.aspects.packed_weights import PackedWeights
from harness.spec.device import H100
from harness.spec.errors import Unsupported
from harness.spec.formats import Numerics
from harness.storage.tuning_table import Tuned

SIZES = 1, 2, 8, 33, 128, 320, 1000, 4096, 40000
KINDS = {
    "dense": lambda m: Problem.gemm(m, 4096, 14336, "bf16"),
    "deep and narrow": lambda m: Problem.gemm(m, 8, 65536, "bf16"),
    "tiny": lambda m: Problem.gemm(m, 16, 8, "fp16"),
    "unaligned": lambda m: Problem.gemm(m, 1001, 4099, "bf16"),
    "gated": lambda m: Problem.dense("gemm", (m, 512, 8192), "bf16", "gated_silu"),
    "tf32": lambda m: Problem.gemm(m, 512, 8192, "fp32").replace(numerics=Numerics(tf32=True)),
    "fp8": lambda m: Problem.gemm(m, 512, 8192, "e4m3"),
    "block-scaled": lambda m: Problem.gemm(m, 512, 8192, "e4m3").with_aspects(BlockScales()),
    "packed": lambda m: Problem.gemm(m, 512, 8192, "bf16").with_aspects(PackedWeights()),
    "batched": lambda m: Problem.gemm(m, 512, 8192, "bf16").with_aspects(Batch((3,))),
    "grouped": lambda m: Problem.gemm(m, 512, 8192, "bf16").with_aspects(RowGroups(8)),
}


def invariant(problem):
    return problem.replace(numerics=replace(problem.numerics, batch_invariant=True))


def order_of(problem, tuned=None):
    choice = choose(problem, H100, "auto", tuned, reuse.already_built)
    if choice.backend == "cublas":
        return "cuBLASLt's"
    return family_of(choice.config).sum_order(after_repacking(problem), choice.config)


def expert_layer(tokens):
    return Problem.dense("gemm", (tokens, 768, 2048), "bf16", "silu").with_aspects(Experts(16, 2))


@pytest.fixture(autouse=True)
def nothing_used_yet(monkeypatch):
    monkeypatch.setattr(reuse, "_USED", {})


@pytest.mark.parametrize("kind", KINDS)
def test_every_m_walks_the_whole_of_k_whatever_ran_before(kind):
    by_default = {order_of(KINDS[kind](m)) for m in SIZES}
    assert {order_of(invariant(KINDS[kind](m))) for m in SIZES} == {in_runs(1)}
    assert kind in ("batched", "grouped") or by_default != {in_runs(1)}


@pytest.mark.parametrize("kind", ["dense", "deep and narrow", "tiny", "unaligned"])
def test_so_does_each_of_a_layers_builds(kind):
    builds = builds_for(after_repacking(invariant(KINDS[kind](64))), H100)
    assert not any(config.cuts_k for config in builds.configs)


@pytest.mark.parametrize("winner", ["custom", "cublas"])
@pytest.mark.parametrize(
    "config",
    [
        Skinny(64, 64, 1, splits=4),
        Persistent(128, 256, 2, schedule=SPLIT_K),
        Persistent(128, 256, 2, zigzag=1),
    ],
    ids=str,
)
def test_a_tuned_entry_that_cuts_k_is_passed_over(config, winner):
    problem, tuned = KINDS["dense"](64), Tuned(winner, stored_form(config), 10.0, "ab" * 64, 0, 9.0)
    assert order_of(problem, tuned) != in_runs(1)
    assert order_of(invariant(problem), tuned) == in_runs(1)


def test_one_that_does_not_is_used_even_if_cublaslt_won():
    config = Persistent(128, 128, 2)
    tuned = Tuned("cublas", stored_form(config), 10.0, "ab" * 64, 0, 9.0)
    assert choose(invariant(KINDS["dense"](64)), H100, "auto", tuned).config == config


def test_full_fp32_gets_the_portable_kernel_and_cublaslt_is_refused():
    problems = [invariant(Problem.gemm(m, 512, 8192, "fp32")) for m in SIZES]
    assert {choose(x, H100, "auto", None).config.kernel for x in problems} == {"portable"}
    with pytest.raises(Unsupported, match="not batch invariant"):
        choose(problems[0], H100, "cublas", None)


@pytest.mark.parametrize("tokens", [1, 4096])
def test_no_tile_of_an_expert_layer_cuts_k(tokens):
    """Its GEMMs are not told of the mode, so that must hold for all that tuning could store."""
    layers = shortlist(expert_layer(tokens), H100)
    tiles = [tile for layer in layers for tile in (layer.first, layer.second) if tile]
    assert tiles and not any(tile.cuts_k for tile in tiles)


def test_a_tuned_expert_layer_is_stored_as_its_tiles():
    config = ExpertLayer(None, Grouped(128, 192, 2, 2, 1))
    stored = stored_form(config)
    assert (stored["second.block_n"], config_from(stored)) == (192, config)
    assert is_candidate(config, expert_layer(4096), H100)
    assert not is_candidate(config_from(stored | {"second.block_n": 200}), expert_layer(4096), H100)
    with pytest.raises(ValueError, match="no revision 0 of a grouped kernel"):
        config_from(stored | {"second.revision": 0})
