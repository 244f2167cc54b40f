"""How the lab draws a quantised problem's operands, and reads them. One file a format."""

from harness.lab.check.formats.block_scales import BlockScaled
from harness.lab.check.formats.format import Format
from harness.lab.check.formats.int4_words import Int4Words
from harness.lab.check.formats.packed import Packed
from harness.spec import BlockScales, Problem
from harness.spec.aspects.aspect import Quantisation
from harness.spec.aspects.int4_weights import Int4Weights
from harness.spec.aspects.packed_weights import PackedWeights

_FORMATS: dict[type[Quantisation], type[Format]] = {
    Quantisation: Format,
    BlockScales: BlockScaled,
    Int4Weights: Int4Words,
    PackedWeights: Packed,
}


def format_of(problem: Problem) -> Format:
    return _FORMATS[type(problem.quantisation)](problem)
