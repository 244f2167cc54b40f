"""Every kernel compiles cleanly, to the instructions that its lesson is about."""

import ctypes

import pytest
from sass import mnemonics

from harness.compiler.build import build_kernel
from harness.lab.check import kernels as lab
from harness.spec.device import H100, DeviceSpec
from harness.spec.problem import Problem
from harness.stage import all_stages

TEACHES = {
    "01_naive": {"FFMA"},
    "02_smem_tiling": {"LDS", "STS"},
    "03_wmma": {"HMMA", "LDGSTS"},
    "04_tma": {"UTMALDG"},
    "05_wgmma_warpspec": {"HGMMA", "USETMAXREG"},
    "06_cluster_multicast": {"MULTICAST"},
    "07_persistent": {"ACQBULK", "PREEXIT"},  # griddepcontrol's wait and launch_dependents
}
OTHER_CARDS = [
    DeviceSpec("A100", (8, 0), 108, 163 * 1024, (108,)),
    DeviceSpec("RTX 3090", (8, 6), 82, 99 * 1024, (82,)),
    DeviceSpec("RTX 4090", (8, 9), 128, 99 * 1024, (128,)),
    DeviceSpec("RTX 5090", (12, 0), 170, 99 * 1024, (170,)),
]


def each(argument, values):
    return pytest.mark.parametrize(argument, values, ids=lambda value: value.name)


each_dtype = pytest.mark.parametrize("dtype", ["fp16", "bf16"])


def square(dtype):
    return Problem.gemm(4096, 4096, 4096, dtype)


def assert_clean(kernel):
    assert kernel.notes == ()
    for name, entry in kernel.entries.items():
        assert (entry.spill_bytes, entry.stack_bytes) == (0, 0), name


@each_dtype
@each("stage", all_stages())
def test_a_stage_has_no_spill_stack_or_note(stage, dtype):
    assert_clean(stage.build(square(dtype), H100))


@each_dtype
@each("stage", all_stages())
def test_a_stage_holds_its_instruction_and_no_later_one(stage, dtype):
    found = mnemonics(stage.build(square(dtype), H100))
    later = set().union(*(taught for name, taught in TEACHES.items() if name > stage.name))
    assert TEACHES[stage.name] <= found
    assert not later & found


@each_dtype
@each("card", OTHER_CARDS)
@each("stage", [stage for stage in all_stages() if not stage.needs_hopper])
def test_a_stage_that_needs_no_hopper_fits_other_cards(stage, card, dtype):
    (step,) = stage.steps(square(dtype), card)
    assert step.launch.shared_bytes <= card.shared_bytes
    assert (step.launch.cluster, step.launch.dependent) == (1, False)


@each("card", [H100, *OTHER_CARDS])
def test_the_labs_kernels_take_the_structs_that_python_passes(card):
    kernel = build_kernel(lab.SOURCE, card.architecture)
    assert_clean(kernel)
    sizes = {name: entry.parameter_sizes for name, entry in kernel.entries.items()}
    assert sizes == {name: (ctypes.sizeof(struct),) for name, struct in lab.ARGUMENTS.items()}
