"""Each product as a model that runs on PyTorch writes it. The output is allocated inside."""

from collections.abc import Callable, Mapping
from typing import Any, cast

from harness.spec import BIAS, OFFSETS, SCALE_A, SCALE_B, A, B, BlockScales, Problem, RowGroups
from harness.spec.aspects.aspect import Grouping
from harness.spec.aspects.batch import Batch
from harness.spec.aspects.depth_groups import DepthGroups
from harness.spec.aspects.experts import Experts
from harness.spec.dtypes import BF16
from harness.spec.epilogue.clamped_swish import SLOPE
from harness.spec.operands import Operand

Tensors = Mapping[Operand, Any]


def why_not_torch(problem: Problem) -> str | None:
    """Where it would not raise an error of its own, but stop the GPU or break the graph.

    `problem` is what `stand_in` gave.
    """
    if type(problem.grouping) not in FORMS:
        return f"this peer takes no product {problem.grouping}"
    if problem.c or problem.alpha != 1 or problem.scale_a or problem.scale_b:
        return "this peer has no C, alpha or scales"
    if isinstance(problem.quantisation, BlockScales):
        return None
    if not problem.a.dtype == problem.b.dtype == problem.d.dtype:
        return "this peer writes only the type of its inputs"
    if type(problem.grouping) not in (Grouping, Batch) and problem.dtype != BF16:
        return "but for bf16, `grouped_mm` reads the offsets on the host, which no graph can"
    along_m = isinstance(problem.grouping, RowGroups) and not problem.a.is_row_major
    has_contiguous_k = problem.a.is_row_major or problem.b.is_row_major
    if along_m or (isinstance(problem.grouping, DepthGroups) and has_contiguous_k):
        return "in this layout, `grouped_mm` needs every group to be a multiple of 16 bytes"
    return None


def _single(torch: Any, problem: Problem, given: Tensors) -> Any:
    a, b, bias = given[A], given[B], given[BIAS][0] if problem.bias else None
    if isinstance(problem.quantisation, BlockScales):
        output = getattr(torch, problem.d.dtype.numpy_name)
        sums = torch._scaled_mm(a, b.mT, given[SCALE_A], given[SCALE_B].mT, bias, out_dtype=output)
        return _finished(torch, problem, sums)
    return _finished(torch, problem, torch.nn.functional.linear(a, b, bias))


def _batch(torch: Any, problem: Problem, given: Tensors) -> Any:
    """`matmul` calls `bmm`."""
    return _finished(torch, problem, given[A] @ given[B].mT, given.get(BIAS))


def _along_m(torch: Any, problem: Problem, given: Tensors) -> Any:
    ends, bias = given[OFFSETS][0], given.get(BIAS)
    if bias is not None and bias.dim() == 3:
        rows = torch.arange(problem.m, dtype=ends.dtype, device=ends.device)
        bias = bias[:, 0][torch.searchsorted(ends, rows, right=True)]
    return _finished(torch, problem, _grouped(torch, given[A], given[B], ends), bias)


def _along_k(torch: Any, problem: Problem, given: Tensors) -> Any:
    sums = _grouped(torch, given[A], given[B], given[OFFSETS][0])
    return _finished(torch, problem, sums, given.get(BIAS))


def _expert_layer(torch: Any, problem: Problem, given: Tensors) -> Any:
    """The steps of transformers' `grouped_mm` experts, less its masks: no slot is skipped here."""
    layer = cast(Experts, problem.grouping)
    experts, slots = torch.sort(given[Operand.EXPERT_IDS].reshape(-1))
    counts = torch.histc(experts.int(), bins=layer.count, min=0, max=layer.count)
    ends = torch.cumsum(counts, dim=0, dtype=torch.int32)

    def projected(x: Any, weight: Operand, bias: Operand) -> Any:
        sums = _grouped(torch, x, given[weight], ends)
        return sums.add_(given[bias][:, 0][experts]) if bias in given else sums

    halves = projected(given[A][slots // layer.top_k], B, BIAS)
    gate, up = (halves[:, ::2], halves[:, 1::2]) if layer.alternates else halves.chunk(2, dim=-1)
    if (limit := problem.limit) is None:
        gated = _finished(torch, problem, gate) * up
    else:
        gate = gate.clamp(max=limit)
        gated = (up.clamp(-limit, limit) + 1) * (gate * torch.sigmoid(gate * SLOPE))
    outputs = projected(gated, Operand.DOWN, Operand.DOWN_BIAS)
    # In fp32, they would make every later step twice as wide.
    weights = given[Operand.EXPERT_WEIGHTS].reshape(-1).to(outputs.dtype)
    outputs = outputs * weights[slots].unsqueeze(-1)
    places = torch.empty_like(slots)
    places[slots] = torch.arange(len(slots), device=slots.device)
    return outputs[places].view(problem.m, layer.top_k, problem.k).sum(dim=1)


def _grouped(torch: Any, a: Any, b: Any, ends: Any) -> Any:
    grouped_mm = getattr(torch.nn.functional, "grouped_mm", None) or torch._grouped_mm
    return grouped_mm(a, b.mT, offs=ends)


def _finished(torch: Any, problem: Problem, sums: Any, bias: Any = None) -> Any:
    sums = sums if bias is None else sums.add_(bias)
    if (name := problem.activation) is None:
        return sums
    if name.startswith("gelu"):
        return torch.nn.functional.gelu(sums, approximate="tanh" if name == "gelu" else "none")
    return getattr(torch.nn.functional, name)(sums)


FORMS: dict[type[Grouping], Callable[[Any, Problem, Tensors], Any]] = {
    Grouping: _single,
    Batch: _batch,
    RowGroups: _along_m,
    DepthGroups: _along_k,
    Experts: _expert_layer,
}
