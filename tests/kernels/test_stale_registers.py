"""No kernel leaves ptxas a register whose old value it could take for the new one."""

import pytest
from stale_registers import stale_reads

from harness.compiler.build import build_kernel
from harness.ops.custom.steps import custom_steps
from harness.spec import Problem
from harness.spec.device import H100
from harness.stage import every_stage
from tools.random_gemms.kinds import KINDS
from tools.random_gemms.variants import LAP, Variant

# Each turn stores beside where the turn before did, and the last one beside its own place.
CARRIES_A_PLACE = """
extern "C" __global__ void carry(int* out, const volatile int* places) {
  int place%s;
  bool holding = false;
#pragma unroll 1
  do {
    if (holding) out[place + threadIdx.x] = 1;
    place = places[0], holding = places[1];
  } while (places[2]);
  out[place + threadIdx.x] = 2;
}
"""


@pytest.mark.parametrize(("initialiser", "is_stale"), [("", True), (" = 0", False)])
def test_an_uninitialised_one_is_found(initialiser, is_stale, tmp_path):
    (source := tmp_path / "carry.cu").write_text(CARRIES_A_PLACE % initialiser)
    assert bool(stale_reads(build_kernel(source, H100.architecture))) == is_stale


def assert_none_in(steps):
    assert not [f"{x} at {x.lines}" for step in steps for x in stale_reads(step.kernel)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_production_kernel_of_each_kind(kind):
    variant = Variant(0, LAP.index(kind))
    assert_none_in(custom_steps(variant.problem(0), variant.config, H100))


@pytest.mark.parametrize("stage", every_stage(), ids=lambda stage: stage.name)
def test_each_lesson(stage):
    assert_none_in(stage.steps([*stage.problems, Problem.gemm(4096, 4096, 4096)][0], H100))
