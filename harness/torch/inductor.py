"""Under `torch.compile`, our kernels take cuBLAS's place in the code that Inductor generates.

An op of ours in the graph would be opaque. Inductor would not pad it, move its bias into the next
pointwise kernel, turn a thin product into a reduction or time its own templates against it. It
would copy operands into their traced strides, could not reuse a buffer for the result, and would
call it through the dispatcher. So the graph keeps ATen's products, every such choice is made as
it is without us, and only then is the function in `extern_kernels.mm(a, b, out=buffer)` changed.
"""

from collections.abc import Callable
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4
from weakref import WeakSet

import torch
from torch import Tensor
from torch._guards import CompileContext
from torch._inductor import config, custom_graph_pass, ir
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.virtualized import V
from torch.fx import Graph

from harness.ops.linear import PLAIN
from harness.ops.matmul import OPERATION
from harness.spec.errors import InputError
from harness.torch import tf32
from harness.torch.compiled.claims import is_fused
from harness.torch.compiled.rewriting import fuse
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


def claim_for_fusion() -> None:
    claim_graph()
    if not isinstance(config.pre_grad_custom_pass, _Fuse):
        config.pre_grad_custom_pass = _Fuse(config.pre_grad_custom_pass)


class _Fuse(custom_graph_pass.CustomGraphPass):
    """PyTorch 2.11 runs it before it looks in its caches, and pickles it into their keys. Later
    versions look first, and go by `uuid`."""

    def __init__(self, earlier: Any) -> None:
        self._earlier = (
            [*earlier] if isinstance(earlier, list | tuple) else [earlier] * bool(earlier)
        )

    def __call__(self, graph: Graph) -> None:
        for earlier in self._earlier:
            earlier(graph)
        if is_fused() and not (config.cpp_wrapper or config.fx_wrapper):
            fuse(graph)

    def uuid(self) -> object:
        """If an earlier pass has none, neither has this, and both run before the lookup."""
        earlier = [getattr(each, "uuid", lambda: None)() for each in self._earlier]
        return ("gemm_staircase", is_fused(), *earlier) if all(earlier) else None


@cache
def _digest_of_source() -> str:
    """A cached graph holds what the rewriting and the fused derivatives were at the time."""
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    return sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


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
        claims = CompileContext.try_get() in _CLAIMED, is_fused() and _digest_of_source()
        return "gemm_staircase", _DEVICE, *claims, tf32.is_allowed(), earlier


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


def _launch(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor) -> bool:
    OPERATION.run((a, b, out, None, bias), PLAIN)
    return True


def _launch_tf32(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor) -> bool:
    """It asks again, since the setting may change between compiling and the backward pass."""
    if suits := tf32.suits(False, a, b):
        tf32.launch(False, a, b, bias, out)
    return suits


def _product(launch: Callable[..., bool], *operands: Tensor, out: Tensor, **ones: float) -> None:
    """As `mm`, or as `addmm`, whose bias comes first."""
    bias, a, b = operands if len(operands) == 3 else (None, *operands)
    try:
        if launch(a, b, bias, out):
            return
    except InputError:  # such as a bias of one value for every column
        pass
    (torch.mm if bias is None else torch.addmm)(*operands, out=out)


# Cached code holds these names.
extern_kernels.gemm_staircase_mm = extern_kernels.gemm_staircase_addmm = partial(_product, _launch)
extern_kernels.gemm_staircase_tf32_mm = partial(_product, _launch_tf32)
extern_kernels.gemm_staircase_tf32_addmm = extern_kernels.gemm_staircase_tf32_mm
