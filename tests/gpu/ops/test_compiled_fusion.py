"""The fused kernels in Inductor's code, forward and backward."""

import pytest

torch = pytest.importorskip("torch")

from compiled_fusion import WIDTH, Block, assert_close, in_fp32, ops_called, step  # noqa: E402
from torch._inductor.utils import run_and_get_code  # noqa: E402

from harness.torch import accelerate  # noqa: E402


def test_a_compiled_training_step_is_fused_for_any_number_of_rows(torch, no_product_is_too_short):
    torch.compiler.reset()
    model = Block().cuda()
    first, second = (torch.randn(2, rows, WIDTH, device="cuda") for rows in (67, 75))
    wanted = [in_fp32(model, x) for x in (first, second)]
    accelerate(model)
    step(model, model, first, autocast=True)  # an eager step starts all the builds at once

    run = torch.compile(model, fullgraph=True, dynamic=True, options={"compile_threads": 1})
    got, sources = run_and_get_code(step, model, run, first, True)
    called = ops_called("\n".join(sources))
    fused = {"shared_input": 1, "fused_linear_saving": 2, "activation_gradient": 2}
    assert fused.items() <= called.items(), called
    assert_close(got, wanted[0])
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(step(model, run, second, autocast=True), wanted[1])
