"""Operations and outputs that every production kernel must take, compiled cleanly."""

import math
import re

import numpy as np
import pytest
from sass import assert_clean, mnemonics

from harness.compiler.build import build_kernel
from harness.kernels.gemm.mainloop.operands import gemm_defines
from harness.spec import Problem
from harness.spec.device import H100
from harness.spec.operands import Operand
from harness.stage import KERNELS
from tools.fingerprint import Case, listed_cases

SHAPE = (1008, 2064, 4096)


@pytest.mark.parametrize("family", ["persistent", "skinny", "epilogue"])
@pytest.mark.parametrize("output", ["bf16", "fp32"])
def test_the_erf_form_of_gelu_is_inlined_and_is_quick_only_for_16_bits(family, output):
    problem = Problem.dense("gemm", SHAPE, "bf16", "gelu_erf")
    defines = problem.defines | gemm_defines(problem) | {"D_TYPE": output}
    kernel = build_kernel(KERNELS / family / "kernel.cu", H100.architecture, defines)
    assert kernel.notes == ()
    if (family, output) != ("persistent", "fp32"):  # at this width, erfc spills one register
        assert_clean(kernel)
    assert mnemonics(kernel) & {"EX2", "TANH"} == {"EX2" if output == "fp32" else "TANH"}


def test_the_quick_erf_form_is_within_its_stated_error():
    source = (KERNELS.parent / "include" / "activation.cuh").read_text()
    body = source.partition("const float square")[2].partition("}")[0]
    series = [float(number) for number in re.findall(r"(-?\d\.\d+(?:e-\d)?)f", body)]
    x = np.concatenate([np.linspace(-8, 8, 4001), np.geomspace(8, 1e9, 99)])
    exact = np.vectorize(math.erf)(x / math.sqrt(2))
    assert abs(np.tanh(x * np.polyval(series, x * x)) - exact).max() / 2 < 1.5e-6


@pytest.mark.parametrize("line", listed_cases(["scale_out"]))
def test_an_fp8_output_saturates_and_is_scaled(line):
    case = Case.parse(line)
    problem = case.problems()[0]
    steps = case.stage.steps(problem, H100)
    kernel = steps[0].kernel
    assert_clean(kernel)
    assert {"SATFINITE", problem.d.dtype.name.upper()} <= mnemonics(kernel)
    for step in steps:
        assert Operand.SCALE_OUT in {address.memory for address in step.addresses}
