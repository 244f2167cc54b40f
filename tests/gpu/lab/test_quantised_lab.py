"""The lab's own GPU code for quantised and tf32 problems. None of our GEMMs runs."""

import pytest
from quantised_results import CASES, outputs_of

from harness.spec import BlockScales, Problem
from harness.spec.formats import Numerics

TF32 = Problem.gemm(256, 256, 256, "fp32").replace(numerics=Numerics(tf32=True))


@pytest.mark.parametrize("name", CASES)
def test_the_checker_passes_numpys_result_and_fails_a_wrong_one(name, kernels):
    from harness.lab.check.bound import Inputs
    from harness.lab.check.checker import Checker

    problem, mistake = CASES[name]
    checker = Checker(problem, kernels)

    def fault(mistake):
        arrays = {operand: array.download() for operand, array in checker.arrays.items()}
        for operand, values in outputs_of(problem, arrays, mistake).items():
            checker.arrays[operand].upload(values)
        return checker.judge_output().fault

    for inputs in (Inputs(2, integers=True), Inputs(1)):
        checker.load(inputs)
        assert fault(None) is None
    assert "elements are wrong" in fault(mistake)


def test_cublaslt_rounds_to_tf32_only_where_that_is_allowed(device, fault_of):
    from harness.ops.vendor.offers import offers

    full = TF32.replace(numerics=Numerics())
    (rounding,), (exact,) = offers(TF32, device), offers(full, device)
    assert fault_of(rounding.run, TF32) is None and fault_of(exact.run, full) is None
    assert fault_of(rounding.run, full)


@pytest.mark.parametrize(
    "problem", [TF32, Problem.gemm(16, 256, 512, "e4m3").with_aspects(BlockScales())], ids=str
)
def test_pytorch_takes_its_stand_in(problem, kernels, torch):
    from harness.lab.baselines.stand_in import stand_in
    from harness.lab.baselines.torch_peer import TorchPeer
    from harness.lab.check.bound import Inputs
    from harness.lab.check.checker import Checker

    theirs, _ = stand_in(problem)
    checker = Checker(theirs, kernels)
    checker.load(Inputs(1, for_peer=True))
    assert checker.check(TorchPeer(theirs, checked=True)).fault is None
