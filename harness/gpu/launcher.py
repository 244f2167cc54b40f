"""Launches a checked plan. All that does not depend on an address is worked out once."""

import ctypes
import threading
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Protocol

from cuda.bindings import driver

from harness.gpu import tensor_map
from harness.gpu.calls import checked
from harness.gpu.device import Device, Module, launch_config
from harness.spec.arithmetic import round_up
from harness.spec.operands import Workspace
from harness.spec.program import (
    TENSOR_MAP_BYTES,
    Address,
    Step,
    without_dependent_launch,
    workspace_layout,
)
from harness.spec.tensor_map import Tiling

WORKSPACE = -1  # in a call's addresses, after the operands


class Runnable(Protocol):
    """Anything that computes one problem: our launches, or a call of cuBLASLt."""

    workspace_bytes: int

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        """`addresses` holds one for each `Operand`, in order, and the workspace's last."""


class Launcher:
    def __init__(
        self, steps: Sequence[Step], device: Device, modules: Sequence[Module] = ()
    ) -> None:
        """`modules`, one for each step, stand in for those that the device shares."""
        offsets, self.workspace_bytes = workspace_layout(steps)
        self._steps, self._device = steps, device
        loaded = zip(steps, modules or [device.module(step.kernel) for step in steps], strict=True)
        self._launches = [_PreparedLaunch(step, offsets, module) for step, module in loaded]
        self._lock = threading.Lock()  # each call writes its addresses into the same parameters

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        with self._lock:
            for launch in self._launches:
                launch(addresses, stream)

    def after_other_work(self) -> "Launcher":
        """As a library call runs in a graph after someone else's kernel: see native/program.h."""
        first = without_dependent_launch(self._steps[:1])
        return Launcher([*first, *self._steps[1:]], self._device)


class _PreparedLaunch:
    def __init__(self, step: Step, offsets: dict[str, int], module: Module) -> None:
        launch, count = step.launch, len(step.launch.args)
        self._function = module.function(launch.entry)
        self._config = launch_config(
            launch.grid, launch.threads, launch.shared_bytes, launch.cluster, launch.dependent
        )
        self._stream: int | None = 0
        sizes = step.kernel.entries[launch.entry].parameter_sizes
        starts = [0, *accumulate(round_up(size, TENSOR_MAP_BYTES) for size in sizes)]
        self._cells = ctypes.create_string_buffer(starts[-1] + TENSOR_MAP_BYTES)
        first = round_up(ctypes.addressof(self._cells), TENSOR_MAP_BYTES)  # a map's alignment
        cells = [first + start for start in starts[:-1]]
        self._cell_list = (ctypes.c_void_p * count)(*cells)
        self._cell_list_address = ctypes.addressof(self._cell_list)
        self._pointers: list[tuple[ctypes.c_uint64, int, int]] = []
        self._maps: list[_MapCell] = []
        for position, offset, parameter in step.fields:
            cell = cells[position] + offset
            if not isinstance(parameter, Address):
                ctypes.memmove(cell, parameter, len(parameter))
                continue
            memory = parameter.memory
            source = (
                (WORKSPACE, offsets[memory.name] + parameter.offset)
                if isinstance(memory, Workspace)
                else (int(memory), parameter.offset)
            )
            if parameter.tiling:
                self._maps.append(_MapCell(cell, parameter.tiling, *source))
            else:
                self._pointers.append((ctypes.c_uint64.from_address(cell), *source))

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        for pointer, index, offset in self._pointers:
            pointer.value = addresses[index] + offset
        for cell in self._maps:
            if addresses[cell.index] != cell.base:
                cell.point_at(addresses[cell.index])
        if stream != self._stream:
            self._stream = None  # an interrupt must not leave the old one on record
            self._config.hStream = stream
            self._stream = stream
        result = driver.cuLaunchKernelEx(self._config, self._function, self._cell_list_address, 0)
        if result[0]:
            checked(result)


class _MapCell:
    """A tensor-map parameter. The driver copies it at launch, so it may change straight after."""

    def __init__(self, cell: int, tiling: Tiling, index: int, offset: int) -> None:
        self._cell, self._tiling, self._offset = cell, tiling, offset
        self._map: Any = driver.CUtensorMap(cell)
        self.index = index
        self.base: int | None = None
        self._is_encoded = False

    def point_at(self, base: int) -> None:
        self.base = None  # an interrupt must not leave the old one on record
        if not self._is_encoded:
            encoded = tensor_map.encode(self._tiling, base + self._offset)
            ctypes.memmove(self._cell, encoded.getPtr(), TENSOR_MAP_BYTES)
            self._is_encoded = True
        else:
            checked(driver.cuTensorMapReplaceAddress(self._map, base + self._offset))
        self.base = base


def launch_with_struct(
    function: Any, grid: int, threads: int, argument: ctypes.Structure, stream: int
) -> None:
    """For the lab's own kernels, each of which takes one struct."""
    cells = (ctypes.c_void_p * 1)(ctypes.addressof(argument))
    shape = (grid, 1, 1, threads, 1, 1)
    checked(driver.cuLaunchKernel(function, *shape, 0, stream, ctypes.addressof(cells), 0))
