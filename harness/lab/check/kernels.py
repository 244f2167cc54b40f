"""Calls the lab's own kernels. The structs mirror those in kernels.cu and its headers."""

import ctypes
from ctypes import Structure, c_double, c_float, c_int, c_int64, c_uint64
from functools import cache
from pathlib import Path

from harness.compiler.build import build_kernel
from harness.gpu.device import Device
from harness.gpu.launcher import launch_with_struct
from harness.gpu.memory import Buffer
from harness.gpu.stream import Stream
from harness.lab.check.bound import Bound, Inputs
from harness.lab.check.view import View, type_number
from harness.spec.dtypes import DType
from harness.spec.operands import SCALE_A, SCALE_B, SCALE_OUT, Operand

SOURCE = Path(__file__).with_name("kernels.cu")
ERASED = 0xFF  # NaN in every element type
_FACTORS = (SCALE_A, SCALE_B, SCALE_OUT, Operand.SCALE_DOWN, Operand.EXPERT_WEIGHTS)
_WORDS = 4  # among `Values`


class Fill(Structure):
    _fields_ = (
        ("view", View),
        ("seed", c_uint64),
        ("scale", c_float),
        ("values", c_int),
        ("rounded_to", c_int),
    )


class Copy(Structure):
    _fields_ = (("source", View), ("target", View), ("to_tf32", c_int))


class Scan(Structure):
    _fields_ = (("words", c_uint64), ("count", c_int64), ("checksum", c_uint64))


class Tally(Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("bad", "not_a_number", "first_bad")),
        *((name, c_int) for name in ("first_row", "last_row", "first_col", "last_col")),
        *((name, c_float) for name in ("worst_share", "got", "want", "allowed")),
    )


class Compare(Structure):
    _fields_ = (
        *((name, View) for name in ("got", "sum", "c", "bias")),
        *((name, View) for name in ("scale_a", "scale_b", "scale_out", "up", "slack", "other")),
        ("bound", Bound),
        ("tally", c_uint64),
        ("explain", c_int64),
    )


class Gating(Structure):
    _fields_ = (
        *((name, View) for name in ("sums", "bias", "gated")),
        ("bound", Bound),
        *((name, c_int64) for name in ("gate_step", "up_start")),
        *((name, c_double) for name in ("limit", "roundoff")),
        ("squares", c_uint64),
    )


class Combining(Structure):
    _fields_ = (
        *((name, View) for name in ("sums", "bias", "weights", "want", "slack")),
        ("bound", Bound),
        ("deviation", c_double),
        *((name, c_uint64) for name in ("place_of", "squares")),
    )


class Blocks(Structure):
    _fields_ = (
        *((name, View) for name in ("numbers", "values", "scales")),
        ("rows_sharing", c_int64),
    )


class Words(Structure):
    _fields_ = (("words", View), ("values", View))


class PackedView(Structure):
    _fields_ = (
        ("bytes", View),
        *((name, c_int) for name in ("block_bytes", "groups", "is_mxfp4", "has_zeros")),
        ("scale_type", c_int),
    )


class Drawing(Structure):
    _fields_ = (
        ("weight", PackedView),
        ("seed", c_uint64),
        ("scale", c_float),
        ("powers_of_two", c_int),
    )


class Unpacking(Structure):
    _fields_ = (("weight", PackedView), ("numbers", View), ("order", c_uint64))


class Pause(Structure):
    _fields_ = (("cycles", c_int64),)


ARGUMENTS = {
    "fill": Fill,
    "erase": View,
    "checksum": Scan,
    "compare": Compare,
    "pause": Pause,
    "copy": Copy,
    "gate": Gating,
    "combine": Combining,
    "dequantise": Blocks,
    "quantise": Blocks,
    "unpack_words": Words,
    "draw_packed": Drawing,
    "unpack": Unpacking,
}


def seed_of(inputs: Inputs, operand: Operand) -> int:
    """Each operand gets values of its own."""
    return inputs.seed << 8 | operand


class LabKernels:
    """They all run on one stream, which is also the one that the lab checks and times on."""

    def __init__(self, device: Device) -> None:
        self.device, self.stream = device, Stream()
        kernel = build_kernel(SOURCE, device.spec.architecture)
        self._functions = {name: device.function(kernel, name) for name in ARGUMENTS}
        self._answer = Buffer(ctypes.sizeof(Tally))

    def fill(
        self,
        view: View,
        inputs: Inputs,
        operand: Operand,
        like: DType | None = None,
        times: float = 1,
    ) -> None:
        """The values are multiplied by `times`, and then rounded as `like` would hold them."""
        is_factor = operand in _FACTORS
        values, scale = 2 * is_factor + inputs.integers, times * (1 if is_factor else inputs.scale)
        rounding = type_number(like) if like else view.type
        self.launch("fill", Fill(view, seed_of(inputs, operand), scale, values, rounding))

    def fill_words(self, view: View, inputs: Inputs, operand: Operand) -> None:
        self.launch("fill", Fill(view, seed_of(inputs, operand), 1, _WORDS, view.type))

    def erase(self, view: View) -> None:
        self.launch("erase", view)

    def checksum(self, buffer: Buffer) -> int:
        self._answer.fill(0, self.stream)
        self.launch("checksum", Scan(buffer.address, buffer.size // 8, self._answer.address))
        return int.from_bytes(self._answer.read(self.stream)[:8], "little")

    def compare(self, job: Compare, explain: int = -1) -> Tally:
        self._answer.write(bytes(Tally(0, 0, 2**64 - 1, 2**31 - 1, -1, 2**31 - 1, -1)), self.stream)
        job.tally, job.explain = self._answer.address, explain
        self.launch("compare", job)
        return Tally.from_buffer_copy(self._answer.read(self.stream))

    def pause(self, cycles: int) -> None:
        launch_with_struct(self._functions["pause"], 1, 1, Pause(cycles), self.stream.handle)

    def launch(self, name: str, argument: Structure) -> None:
        grid = 8 * self.device.spec.sms
        launch_with_struct(self._functions[name], grid, 256, argument, self.stream.handle)


@cache
def lab_kernels(device: Device) -> LabKernels:
    return LabKernels(device)
