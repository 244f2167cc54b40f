"""What the kernels are told of each quantisation. One file a format."""

from typing import Any

from harness.kernels.gemm.formats.block_scaled import BlockScaled
from harness.kernels.gemm.formats.format import Format
from harness.kernels.gemm.formats.packed import Packed
from harness.spec import BlockScales, Problem
from harness.spec.aspects.aspect import Quantisation
from harness.spec.aspects.packed_weights import PackedWeights

FORMATS: dict[type[Quantisation], type[Format[Any]]] = {
    Quantisation: Format,
    BlockScales: BlockScaled,
    PackedWeights: Packed,
}


def format_of(problem: Problem) -> Format[Any]:
    return FORMATS[type(problem.quantisation)](problem, problem.quantisation)
