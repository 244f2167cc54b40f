"""A library call's launches, laid out for the launcher. The structs mirror native/program.h."""

import ctypes
import struct
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from cuda.bindings import driver

from harness.gpu import tensor_map
from harness.gpu.calls import checked
from harness.gpu.device import Device
from harness.gpu.launcher import WORKSPACE
from harness.gpu.requirements import driver_has_dependent_launch
from harness.native import extension
from harness.spec import Unsupported, Workspace
from harness.spec.arithmetic import round_up
from harness.spec.errors import KernelError
from harness.spec.launch import ALPHA, BETA
from harness.spec.matrix import BASE_ALIGNMENT
from harness.spec.program import TENSOR_MAP_BYTES, Address, FactorBytes, Step, workspace_layout

POINTER, TENSOR_MAP, FACTOR = range(3)
NO_GEMM = (-1, 0)  # as hazards: it leaves the record of the last GEMM alone
CUBLASLT_NOT_SUPPORTED = 15
_MOST_PARAMETERS, _MOST_BLOCK_BYTES = 24, 8192
_HEADER, _PATCH = struct.Struct("3q"), struct.Struct("19q")
_KERNEL = struct.Struct(f"{7 + _MOST_PARAMETERS}q")
_DRIVER = (
    "cuLaunchKernelEx", "cuTensorMapEncodeTiled", "cuCtxGetCurrent", "cuStreamGetCtx",
    "cuStreamGetCaptureInfo_v2",
)  # fmt: skip

Place = tuple[int, int]  # which of the caller's addresses, and how many bytes past it


class Patch(NamedTuple):
    kind: int
    at: int  # in the block
    source: int  # an operand, WORKSPACE, ALPHA or BETA
    offset: int = 0
    tiling: tuple[int, ...] = (0,) * 15


class Instruction(NamedTuple):
    is_cublaslt: bool
    block: bytes
    patches: list[Patch]


class Program:
    """A `Runnable`. It must not be added to once it has run."""

    def __init__(self, hazards: tuple[int, int] = NO_GEMM) -> None:
        self.hazards, self.workspace_bytes = hazards, 0
        self.instructions: list[Instruction] = []
        self.factors: dict[int, float] = {}  # as planned, for a caller that brings none
        self.owners: list[object] = []  # of what the instructions point to

    @staticmethod
    def of(steps: Sequence[Step], device: Device, hazards: tuple[int, int] = NO_GEMM) -> "Program":
        program = Program(hazards)
        offsets, program.workspace_bytes = workspace_layout(steps)
        program.instructions = [program._launch(step, offsets, device) for step in steps]
        return program

    def reserve(self, size: int) -> Place:
        start = self.workspace_bytes
        self.workspace_bytes += round_up(size, BASE_ALIGNMENT)
        return WORKSPACE, start

    def append(self, part: "Program", places: Mapping[int, Place]) -> None:
        """`part` works on `places`. An address that those leave out is passed on as it is."""

        def moved(patch: Patch) -> Patch:
            if patch.kind == FACTOR or patch.source not in places:
                return patch
            source, offset = places[patch.source]
            return patch._replace(source=source, offset=offset + patch.offset)

        for instruction in part.instructions:
            patches = [moved(patch) for patch in instruction.patches]
            self.instructions.append(instruction._replace(patches=patches))
        self.factors |= part.factors
        self.owners += part.owners

    @cached_property
    def code(self) -> bytes:
        parts = [_HEADER.pack(len(self.instructions), *self.hazards)]
        for is_cublaslt, block, patches in self.instructions:
            parts.append(_HEADER.pack(is_cublaslt, len(patches), len(block)))
            parts += [_PATCH.pack(*patch[:4], *patch.tiling) for patch in patches]
            parts.append(block)
        return b"".join(parts)

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        self.run(list(addresses), stream, self.factors.get(ALPHA, 1), self.factors.get(BETA, 0))

    def run(self, addresses: list[int], stream: int, alpha: float, beta: float) -> None:
        launcher().run(self.code, addresses, stream, alpha, beta)

    def _launch(self, step: Step, offsets: Mapping[str, int], device: Device) -> Instruction:
        launch, starts, end = step.launch, [], _KERNEL.size
        for size in step.kernel.entries[launch.entry].parameter_sizes:
            starts.append(round_up(end, TENSOR_MAP_BYTES if size >= TENSOR_MAP_BYTES else 8))
            end = round_up(starts[-1] + size, 8)
        assert end <= _MOST_BLOCK_BYTES, "the launcher's stack has no room for these parameters"
        block, patches = bytearray(end), []
        _KERNEL.pack_into(
            block, 0, int(device.function(step.kernel, launch.entry)), launch.grid, launch.threads,
            launch.shared_bytes, launch.cluster, launch.dependent and driver_has_dependent_launch(),
            len(starts), *starts, *[0] * (_MOST_PARAMETERS - len(starts)),
        )  # fmt: skip
        for position, offset, value in step.fields:
            at = starts[position] + offset
            if isinstance(value, Address):
                patches.append(_patch(at, value, offsets))
            elif isinstance(value, FactorBytes):
                patches.append(Patch(FACTOR, at, value.factor.index))
                self.factors[value.factor.index] = value.factor
            else:
                block[at : at + len(value)] = value
        return Instruction(False, bytes(block), patches)


def _patch(at: int, address: Address, offsets: Mapping[str, int]) -> Patch:
    memory = address.memory
    source, start = (
        (WORKSPACE, offsets[memory.name]) if isinstance(memory, Workspace) else (memory, 0)
    )
    place = source, start + address.offset
    if address.tiling:
        return Patch(TENSOR_MAP, at, *place, tensor_map.as_numbers(address.tiling))
    return Patch(POINTER, at, *place)


@cache
def launcher() -> Any:
    native = extension()
    native.bind_driver(addresses_in("libcuda.so.1", _DRIVER), _raise)
    return native


def addresses_in(library: str, functions: Sequence[str]) -> bytes:
    loaded = ctypes.CDLL(library)
    return b"".join(bytes(ctypes.cast(loaded[name], ctypes.c_void_p)) for name in functions)


def _raise(status: int) -> None:
    if status > 0:
        checked((driver.CUresult(status),))
    kind = Unsupported if -status == CUBLASLT_NOT_SUPPORTED else KernelError
    raise kind(f"cuBLASLt failed with status {-status}: `harness.route` says what it was given")
