"""int4 and MXFP4 weights, as `harness.pack` lays them out. Their numbers are of A's type."""

from statistics import fmean
from typing import cast

from harness.lab.check.bound import Inputs
from harness.lab.check.formats.format import (
    WEIGHTS,
    Arrays,
    Format,
    large_mean,
    mean_square_of_scales,
)
from harness.lab.check.guarded import Guarded
from harness.lab.check.kernels import Drawing, LabKernels, PackedView, Unpacking, seed_of
from harness.lab.check.view import View, type_number, view_of
from harness.spec import ceil_div
from harness.spec.aspects.int4_weights import ZERO
from harness.spec.aspects.packed_weights import DEPTH, MXFP4, MXFP4_VALUES, PackedWeights
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand

_OF_A_CODE = 1 / 4  # brings a weight near 1


class Packed(Format):
    @property
    def _own(self) -> PackedWeights:
        return cast(PackedWeights, self.problem.quantisation)

    def expanded(self) -> dict[Operand, Matrix]:
        return {
            operand: Matrix(*self.shape_of(operand), self.dtype, 0, batch=m.batch).row_major_copy()
            for operand, m in self.problem.operands.items()
            if operand in WEIGHTS
        }

    def draw(self, kernels: LabKernels, view: View, inputs: Inputs, operand: Operand) -> None:
        if operand not in WEIGHTS:
            return super().draw(kernels, view, inputs, operand)
        scale = _OF_A_CODE * self.shrinking(operand)
        job = Drawing(self._packed(view), seed_of(inputs, operand), scale, inputs.integers)
        return kernels.launch("draw_packed", job)

    def mean_square(self, inputs: Inputs, operand: Operand) -> float:
        if operand not in WEIGHTS:
            return super().mean_square(inputs, operand)
        packing = self._own.packing
        groups, is_mxfp4 = (
            ceil_div(self.shape_of(operand)[1], packing.group),
            packing.format == MXFP4,
        )
        zeros = range(16) if packing.has_zeros else [ZERO]
        of_groups = [fmean((code - zero) ** 2 for code in range(16)) for zero in zeros]
        of_groups = [fmean(x * x for x in MXFP4_VALUES)] if is_mxfp4 else of_groups
        of_codes = large_mean(fmean(of_groups), max(of_groups), groups)
        of_scales = mean_square_of_scales(inputs.integers or is_mxfp4, groups)
        return of_codes * of_scales * (_OF_A_CODE * self.shrinking(operand)) ** 2

    def _expand(self, kernels: LabKernels, arrays: Arrays, operand: Operand, copy: Guarded) -> None:
        stored = view_of(copy.matrix.T, copy.address) if self._own.is_transposed else copy.view
        order = arrays[Operand.ORDER].address if self._own.order else 0
        kernels.launch("unpack", Unpacking(self._packed(arrays[operand].view), stored, order))

    def _packed(self, view: View) -> PackedView:
        packing = self._own.packing
        return PackedView(
            view, packing.block_bytes, DEPTH // packing.group, packing.format == MXFP4,
            packing.has_zeros, type_number(packing.scale_dtype),
        )  # fmt: skip
