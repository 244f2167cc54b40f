"""`harness.quantize`."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.gpu.device import Device
from harness.gpu.program import Program
from harness.kernels.building import steps_of
from harness.kernels.conversions import quantising
from harness.ops.arrays.argument import Argument
from harness.ops.arrays.call import Call
from harness.ops.operation import Operation, is_traced
from harness.ops.request import Options, Request
from harness.spec import A, D, Unsupported, ceil_div
from harness.spec.aspects.block_scales import BLOCK
from harness.spec.dtypes import BF16, E4M3, FP16, FP32
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand
from harness.spec.route import Route

BLOCKS = (1, BLOCK), (BLOCK, BLOCK)
_NAMES = {A: "x", D: "out", Operand.SCALE_D: "scales"}
_UNUSED = (None,) * (Operand.SCALE_D - 1)
_OPTIONS = Options()
_FIRST_WITH_FP8 = 8, 9


def quantize(x: Any, block: tuple[int, int] = (1, BLOCK), *, stream: Any = None) -> tuple[Any, Any]:
    """`x` as e4m3 values, and the fp32 scales that multiply them: one for each block of its last
    two dimensions, which is (1, 128) or (128, 128). A block's largest value becomes 448."""
    if is_traced():
        from harness.ops.arrays.pytorch_tracing import traced_quantize  # imports PyTorch

        return traced_quantize(_run, x, block, scales_shape(x.shape, block), stream)
    return _run(x, block, stream)


def _run(x: Any, block: Any, stream: Any) -> tuple[Any, Any]:
    call = Call((x,), _NAMES, stream)
    shape = scales_shape(call.layouts[0][1][0], block)
    with call.device.current(), call.library.using_stream(call.device.ordinal, call.stream):
        scales, _ = call.library.empty(x, shape, FP32, call.stream)
    return into(x, scales, stream), scales


def scales_shape(shape: Sequence[Any], block: Any) -> tuple[Any, ...]:
    if (tuple(block) if isinstance(block, list | tuple) else block) not in BLOCKS:
        raise InputError(f"`block` is {block!r}: it must be {BLOCKS[0]} or {BLOCKS[1]}")
    if len(shape) < 2:
        raise InputError(f"`x` has shape {tuple(shape)}: it must have at least 2 dimensions")
    return *shape[:-2], ceil_div(shape[-2], block[0]), ceil_div(shape[-1], BLOCK)


def into(x: Any, scales: Any, stream: Any = None) -> Any:
    """Fills `scales`, whose shape tells the block and which may have any strides."""
    return OPERATION.run((x, *_UNUSED, scales), _OPTIONS, stream)


def _parse(arguments: Mapping[Operand, Argument], options: Options) -> Request:
    given, of_scales = arguments[A], arguments[Operand.SCALE_D]
    x = given.last_two.matrix(given.dtype(FP16, BF16, FP32)).along(*given.leading)
    scales = of_scales.last_two.matrix(of_scales.dtype(FP32)).along(*of_scales.leading)
    values = Matrix.dense(x.rows, x.cols, E4M3).stacked(*given.shape[:-2])
    return Request(quantising(x, values, scales), given.shape, E4M3)


def _prepare(request: Request, device: Device) -> tuple[Route, Program]:
    if device.spec.capability < _FIRST_WITH_FP8:
        raise Unsupported(f"an {device.name} cannot convert to fp8: that needs Ada or Hopper")
    steps = steps_of("quantize", request.problem, device.spec)
    return Route.of(steps, "it reads `x` once"), Program.of(steps, device)


OPERATION = Operation("quantize", _NAMES, _parse, _prepare)
