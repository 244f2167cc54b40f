"""Under `torch.compile`, our kernels take cuBLAS's place in the code that Inductor generates.

An op of ours in the graph would be opaque. Inductor would not pad it, move its bias into the next
pointwise kernel, turn a thin product into a reduction or time its own templates against it. It
would copy operands into their traced strides, could not reuse a buffer for the result, and would
call it through the dispatcher. So the graph keeps ATen's products, every such choice is made as
it is without us, and only then is the function in `extern_kernels.mm(a, b, out=buffer)` changed.
"""

from contextlib import suppress
from typing import Any
from uuid import uuid4
from weakref import WeakSet

import torch
from torch import Tensor
from torch._guards import CompileContext
from torch._inductor import config, custom_graph_pass, ir
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.virtualized import V

from harness.ops.linear import PLAIN
from harness.ops.matmul import OPERATION
from harness.spec.errors import InputError
from harness.torch import tf32
from harness.torch.eager import DTYPES

_DEVICE = "cuda"
_CLAIMED: WeakSet[Any] = WeakSet()  # a backward graph is compiled in its forward graph's context

# The graph cache is bypassed for a pass of any other class, and later versions have changed which.
_Pass: Any = getattr(custom_graph_pass, "CustomSchedulerPass", custom_graph_pass.CustomGraphPass)


def claim_graph() -> None:
    """Called while Dynamo traces one of our products. Other graphs are compiled as ever."""
    if (context := CompileContext.try_get()) is not None:
        _CLAIMED.add(context)
    if not isinstance(config._pre_fusion_custom_pass, _UseOurKernels):
        config._pre_fusion_custom_pass = _UseOurKernels(config._pre_fusion_custom_pass)


class _UseOurKernels(_Pass):
    def __init__(self, earlier: Any) -> None:
        self._earlier = earlier

    def __call__(self, nodes: list[Any]) -> list[Any]:
        nodes = self._earlier(nodes) if self._earlier else nodes
        if CompileContext.try_get() in _CLAIMED and not (V.graph.cpp_wrapper or V.graph.fx_wrapper):
            for kernel in (node.node for node in nodes):
                if name := _replacement(kernel):
                    kernel.python_kernel_name = f"extern_kernels.{name}"
        return nodes

    def uuid(self) -> object:
        """Part of the cache's key. A model has the same graph whether or not it is accelerated."""
        earlier = self._earlier and getattr(self._earlier, "uuid", lambda: uuid4().hex)()
        return "gemm_staircase", CompileContext.try_get() in _CLAIMED, tf32.is_allowed(), earlier


def _replacement(kernel: Any) -> str | None:
    if not isinstance(kernel, ir.ExternKernelOut) or kernel.get_device().type != _DEVICE:
        return None
    dtypes = {kernel.get_dtype(), *(operand.get_dtype() for operand in kernel.inputs)}
    is_tf32 = dtypes == {torch.float32} and tf32.is_allowed()
    if len(dtypes) > 1 or not (is_tf32 or kernel.get_dtype() in DTYPES):
        return None
    prefix = "gemm_staircase_tf32" if is_tf32 else "gemm_staircase"
    if kernel.python_kernel_name == "extern_kernels.mm":
        return f"{prefix}_mm"
    if kernel.python_kernel_name == "extern_kernels.addmm":
        is_unscaled = kernel.kwargs.get("alpha", 1) == kernel.kwargs.get("beta", 1) == 1
        if is_unscaled and len(kernel.inputs[0].get_size()) == 1:
            return f"{prefix}_addmm"
    return None


def _mm(a: Tensor, b: Tensor, *, out: Tensor) -> None:
    try:
        OPERATION.run((a, b, out, None, None), PLAIN)
    except InputError:
        torch.mm(a, b, out=out)


def _addmm(bias: Tensor, a: Tensor, b: Tensor, *, out: Tensor, **factors_of_one: float) -> None:
    try:
        OPERATION.run((a, b, out, None, bias), PLAIN)
    except InputError:  # such as one value for every column
        torch.addmm(bias, a, b, out=out)


def _tf32_mm(a: Tensor, b: Tensor, *, out: Tensor) -> None:
    """It asks again, since the setting may change between compiling and the backward pass."""
    if tf32.suits(False, a, b):
        with suppress(InputError):
            tf32.launch(False, a, b, None, out)
            return
    torch.mm(a, b, out=out)


def _tf32_addmm(
    bias: Tensor, a: Tensor, b: Tensor, *, out: Tensor, **factors_of_one: float
) -> None:
    if tf32.suits(False, a, b):
        with suppress(InputError):
            tf32.launch(False, a, b, bias, out)
            return
    torch.addmm(bias, a, b, out=out)


# Cached code holds these names.
extern_kernels.gemm_staircase_mm, extern_kernels.gemm_staircase_addmm = _mm, _addmm
extern_kernels.gemm_staircase_tf32_mm = _tf32_mm
extern_kernels.gemm_staircase_tf32_addmm = _tf32_addmm
