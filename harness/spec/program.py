"""A plan, checked against its kernel and reduced to what the driver needs."""

import ctypes
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

from harness.spec.arithmetic import round_up
from harness.spec.device import DeviceSpec
from harness.spec.errors import KernelError, Unsupported
from harness.spec.kernel import Kernel, Kind, Parameter
from harness.spec.launch import Factor, Launch
from harness.spec.matrix import BASE_ALIGNMENT
from harness.spec.operands import Operand, Workspace
from harness.spec.problem import Problem
from harness.spec.tensor_map import TensorMap, Tiling

MAX_GRID = 2**31 - 1
TENSOR_MAP_BYTES = 128
_MEMBER_BYTES = 8

Memory = Operand | Workspace


@dataclass(frozen=True)
class Address:
    """A parameter known only at launch: a pointer, or with `tiling` a tensor map."""

    memory: Memory
    tiling: Tiling | None = None
    offset: int = 0  # in bytes


class Part(NamedTuple):
    """Memory from some bytes on."""

    memory: Memory
    offset: int = 0


class FactorBytes(bytes):
    factor: Factor


class Field(NamedTuple):
    """A parameter, or one member of a struct parameter."""

    position: int
    offset: int
    value: bytes | Address


@dataclass(frozen=True)
class Step:
    kernel: Kernel
    launch: Launch
    fields: tuple[Field, ...]

    @property
    def addresses(self) -> list[Address]:
        return [field.value for field in self.fields if isinstance(field.value, Address)]

    def redirected(self, places: Mapping[Memory, Memory | Part]) -> "Step":
        """The same launch on other memory: how one plan's output becomes the next one's input."""

        def moved(value: bytes | Address) -> bytes | Address:
            if not isinstance(value, Address) or (place := places.get(value.memory)) is None:
                return value
            memory, skipped = place if isinstance(place, Part) else (place, 0)
            return Address(memory, value.tiling, value.offset + skipped)

        fields = tuple(field._replace(value=moved(field.value)) for field in self.fields)
        return replace(self, fields=fields)


def without_dependent_launch(steps: Iterable[Step]) -> list[Step]:
    return [replace(step, launch=replace(step.launch, dependent=False)) for step in steps]


def workspace_layout(steps: Iterable[Step]) -> tuple[dict[str, int], int]:
    """Where each named workspace starts in one allocation, and that allocation's size."""
    sizes: dict[str, int] = {}
    for step in steps:
        for address in step.addresses:
            if isinstance(space := address.memory, Workspace):
                sizes[space.name] = max(space.bytes, sizes.get(space.name, 0))
    offsets, total = {}, 0
    for name, size in sizes.items():
        offsets[name] = total
        total += round_up(size, BASE_ALIGNMENT)
    return offsets, total


def checked_step(launch: Launch, problem: Problem, kernel: Kernel, device: DeviceSpec) -> Step:
    """Refuses, with the rule, whatever the driver would call an invalid value or misread."""
    where = f"{kernel.name}, launch {launch.entry!r}"
    if launch.entry not in kernel.entries:
        raise KernelError(
            f'{where}: no such extern "C" __global__ function (it has {", ".join(kernel.entries)})'
        )
    _check_geometry(launch, device, where)
    entry = kernel.entries[launch.entry]
    if isinstance(launch.args, Mapping):
        fields = _by_name(launch.args, entry.parameters, problem, where)
    else:
        fields = _in_order(launch.args, entry.parameter_sizes, problem, where)
    return Step(kernel, launch, tuple(fields))


def _in_order(
    arguments: Sequence[object], sizes: Sequence[int], problem: Problem, where: str
) -> Iterator[Field]:
    if len(arguments) != len(sizes):
        raise KernelError(
            f"{where}: the plan passes {len(arguments)} arguments, the kernel takes {len(sizes)}"
        )
    for position, (argument, size) in enumerate(zip(arguments, sizes, strict=True)):
        what = f"{where}, argument {position + 1}"
        if isinstance(argument, tuple) and size == _MEMBER_BYTES * len(argument):
            for index, member in enumerate(argument):
                value = _encoded(member, 4 if isinstance(member, float) else 8, problem, what)
                yield Field(position, _MEMBER_BYTES * index, value)
        else:
            yield Field(position, 0, _encoded(argument, size, problem, what))


def _by_name(
    arguments: Mapping[str, object], named: Mapping[str, Parameter], problem: Problem, where: str
) -> Iterator[Field]:
    if not named:
        raise KernelError(
            f"{where}: the plan passes arguments by name, and the kernel exports none: declare the "
            "entry with NAMED, from parameters.cuh"
        )
    given = _flattened(arguments, "", {}, where)
    if unknown := [name for name in given if name not in named]:
        raise KernelError(
            f"{where}: the kernel takes no {', '.join(unknown)} (it takes {', '.join(named)})"
        )
    if missing := [name for name in named if name not in given]:
        raise KernelError(f"{where}: the plan leaves out {', '.join(missing)}; None gives zeros")
    for name, (position, offset, size, kind) in named.items():
        argument, what = given[name], f"{where}, argument {name}"
        if argument is not None and not _is_of_kind(argument, kind):
            raise KernelError(
                f"{what}: the plan passes {argument!r}, the kernel takes {kind.value}"
            )
        yield Field(
            position, offset, _encoded(argument, size, problem, what, kind != Kind.UNSIGNED)
        )


def _flattened(
    arguments: Mapping[str, object], prefix: str, into: dict[str, object], where: str
) -> dict[str, object]:
    """By dotted names. A named tuple counts as a mapping."""
    for name, value in arguments.items():
        members: Any = value._asdict() if hasattr(value, "_asdict") else value
        if hasattr(members, "items"):  # asking a `Mapping` takes several times as long
            _flattened(members, f"{prefix}{name}.", into, where)
        elif (dotted := f"{prefix}{name}") in into:
            raise KernelError(f"{where}: the plan passes {dotted} twice")
        else:
            into[dotted] = value
    return into


def _is_of_kind(argument: object, kind: Kind) -> bool:
    if isinstance(argument, Operand | Workspace):  # first, since an Operand is an int too
        return kind == Kind.POINTER
    if isinstance(argument, int):
        return kind == Kind.INTEGER or (kind == Kind.UNSIGNED and argument >= 0)
    if isinstance(argument, float):
        return kind == Kind.FLOAT
    return isinstance(argument, TensorMap) and kind == Kind.TENSOR_MAP


def _check_geometry(launch: Launch, device: DeviceSpec, where: str) -> None:
    for name in ("grid", "threads", "shared_bytes", "cluster"):
        if not isinstance(value := getattr(launch, name), Integral):
            raise KernelError(f"{where}: `{name}` is {value!r}: it must be one whole number")
    if launch.grid > MAX_GRID:
        raise Unsupported(f"a grid of {launch.grid:,} blocks is over the limit of {MAX_GRID:,}")
    if launch.shared_bytes > device.shared_bytes:
        raise Unsupported(
            f"it needs {launch.shared_bytes:,} bytes of shared memory and the {device.name} has "
            f"{device.shared_bytes:,}: use smaller tiles or fewer slots"
        )
    if launch.grid < 1 or not 1 <= launch.threads <= 1024:
        raise KernelError(
            f"{where}: {launch.grid} blocks of {launch.threads} threads; a launch needs at least "
            "one block, of 1 to 1024 threads"
        )
    if not 1 <= launch.cluster <= 8 or launch.grid % launch.cluster:
        raise KernelError(
            f"{where}: a grid of {launch.grid} in clusters of {launch.cluster}; a cluster has 1 to "
            "8 blocks and must divide the grid"
        )


def _encoded(
    argument: object, size: int, problem: Problem, where: str, signed: bool = True
) -> bytes | Address:
    if isinstance(argument, TensorMap) and size == TENSOR_MAP_BYTES:
        if not isinstance(argument.operand, Operand) or argument.operand not in problem.operands:
            names = ", ".join(operand.name for operand in problem.operands)
            raise KernelError(f"{where}: a tensor map must be of one of the problem's {names}")
        return Address(argument.operand, argument.tiling(problem.operands[argument.operand]))
    if isinstance(argument, Operand | Workspace):
        if size == 8:
            return Address(argument)
    elif argument is None:
        return bytes(size)
    elif isinstance(argument, Factor) and size == 4:
        encoded = FactorBytes(ctypes.c_float(argument))
        encoded.factor = argument
        return encoded
    elif isinstance(argument, float) and size == 4:
        return bytes(ctypes.c_float(argument))
    elif isinstance(argument, int) and size <= 8:
        try:
            return argument.to_bytes(size, "little", signed=signed)
        except OverflowError:
            raise Unsupported(f"{where}: {argument:,} does not fit in {size} bytes") from None
    raise KernelError(f"{where}: the plan passes {argument!r}, the kernel takes {size} bytes")
