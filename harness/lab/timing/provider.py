"""What the lab can check and time: a stage, or anything that plans like one."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from harness.lab.check.formats import format_of
from harness.lab.check.references import reference_for
from harness.spec import DeviceSpec, Problem, Unsupported
from harness.spec.aspects.aspect import SINGLE
from harness.spec.errors import CompileError, HarnessError, InputError, KernelError, MachineError
from harness.spec.program import Step
from harness.storage.results import DECLINED, DID_NOT_COMPILE, NEEDS_HOPPER, WRONG, Row

_SLOWEST_FLOPS, _SLOWEST_BYTES_A_SECOND = 2e11, 5e9  # well under a naive kernel's

Key = tuple[str | None, Problem, str]  # a row's experiment, problem and provider


class Provider(Protocol):
    """One that does not compute the whole problem also has `parts`, which say what it does."""

    @property
    def name(self) -> str: ...
    @property
    def knobs(self) -> Mapping[str, int]: ...
    @property
    def needs_hopper(self) -> bool: ...

    def steps(self, problem: Problem, device: DeviceSpec) -> list[Step]:
        """Compiles and plans. Raises `Unsupported` to decline."""


P = TypeVar("P", bound=Provider, covariant=True)


@dataclass(frozen=True)
class Case(Generic[P]):
    """Providers that are timed in the same rounds, on one problem."""

    problem: Problem
    providers: Sequence[P]
    experiment: str | None = None  # of an ablation

    def __str__(self) -> str:
        return f"{self.experiment}: {self.problem}" if self.experiment else str(self.problem)

    def key(self, name: str) -> Key:
        return self.experiment, self.problem, name

    def row(self, provider: Provider, status: str, detail: str | None = None) -> Row:
        problem, against = self.problem, getattr(provider, "against", None)
        dtype = "tf32" if problem.numerics.tf32 else problem.dtype.name
        return Row(
            provider.name, problem.m, problem.n, problem.k, dtype, problem.epilogue,
            status, op=problem.op, detail=detail, knobs=dict(provider.knobs),
            experiment=self.experiment, against=against,
            layout=" ".join(map(str, problem.aspects)) or None,
            products=None if problem.grouping == SINGLE else problem.grouping.products,
        )  # fmt: skip

    def compiled(self, provider: Provider, device: DeviceSpec) -> list[Step] | Row:
        """Its launches, or the row that says why it has none. Raises what is not its own doing."""
        if provider.needs_hopper and not device.is_hopper:
            detail = f"it needs Hopper (an H100 or H200), and this is an {device.name}"
            return self.row(provider, NEEDS_HOPPER, detail)
        try:
            return provider.steps(self.problem, device)
        except HarnessError as error:
            return self.row(provider, status_of(error), str(error))


def status_of(error: HarnessError) -> str:
    """Of a provider that failed to compile or plan. Raises what is not its own doing."""
    if isinstance(error, Unsupported):
        return DECLINED
    if isinstance(error, KernelError):
        return DID_NOT_COMPILE if isinstance(error, CompileError) else WRONG
    raise error


def compiler_notes(steps: Sequence[Step]) -> list[str]:
    notes = dict.fromkeys(note for step in steps for note in step.kernel.notes)
    return [f"compiler note {note.code}: {note.explanation}" for note in notes]


def require_suitable_gpu(provider: Provider, device: DeviceSpec) -> None:
    if provider.needs_hopper and not device.is_hopper:
        raise MachineError(f"{provider.name} needs Hopper, and this is an {device.name}")


def parts_of(provider: Provider, problem: Problem, device: DeviceSpec) -> dict[Problem, list[Step]]:
    """For a caller that builds their kernels again, with an instrument in them."""
    own = getattr(provider, "parts", None)
    parts = own(problem, device) if own else {problem: provider.steps(problem, device)}
    if not all(step.kernel.recipe for steps in parts.values() for step in steps):
        raise KernelError(f"{provider.name} is not built from CUDA source")
    return parts


def details_of(provider: Provider, problem: Problem, device: DeviceSpec) -> dict[str, Any]:
    """The fields of its `Row` that only the provider knows."""
    return provider.details(problem, device) if hasattr(provider, "details") else {}


def time_limit(problem: Problem) -> float:
    """The seconds after which a launch, or a sample, counts as hung."""
    chosen = os.environ.get("GEMM_STAIRCASE_TIME_LIMIT")
    if chosen is None:
        return 5 + problem.flops / _SLOWEST_FLOPS + problem.bytes_moved / _SLOWEST_BYTES_A_SECOND
    if not chosen.replace(".", "", 1).isdecimal() or not float(chosen):
        raise InputError(f"GEMM_STAIRCASE_TIME_LIMIT is {chosen!r}: set it to a number of seconds")
    return float(chosen)


def require_room(problem: Problem, memory_bytes: int, holder: str) -> None:
    """The lab holds the operands twice, to check and to time, and a reference beside them."""
    needed = 2 * problem.bytes_moved + reference_for(problem).bytes_needed(problem)
    needed += sum(numbers.extent[1] for numbers in format_of(problem).expanded().values())
    if needed > memory_bytes:
        raise InputError(
            f"{problem} needs about {needed / 2**30:,.0f} GiB of GPU memory to check and time, "
            f"which is more than {holder} has: use a smaller size"
        )
