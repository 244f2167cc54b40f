"""A GEMM on our own kernels: a repack of each input that TMA cannot take, then the multiply."""

from harness.gpu.device import Device
from harness.gpu.program import Program
from harness.kernels.building import steps_of
from harness.kernels.conversions import after_converting
from harness.kernels.families import FAMILIES, family_of
from harness.kernels.family import Config
from harness.kernels.repacking import with_copies
from harness.spec import DeviceSpec, Problem
from harness.spec.program import Step


def why_not_custom(problem: Problem, device: DeviceSpec) -> str | None:
    converted = after_converting(problem)
    has_no_vendor = problem.aspects or problem.numerics.batch_invariant
    families = (x for x in FAMILIES.values() if has_no_vendor or not x.is_last_resort)
    reasons = [family.declines(converted, device) for family in families]
    return reasons[0] if all(reasons) else None


def custom_steps(problem: Problem, config: Config | None, device: DeviceSpec) -> list[Step]:
    """With no `config`, there must be nothing to multiply."""
    if config is None:
        return steps_of("epilogue", problem, device)
    return with_copies(family_of(config), problem, config, device)


def gemm_program(problem: Problem, config: Config, steps: list[Step], device: Device) -> Program:
    """It gives up overlapping the GEMM before it where that would lose: see docs/kernels.md."""
    makes, suffers = family_of(config).hazards(problem, config, steps, device.spec)
    return Program.of(steps, device, (makes.value, suffers.value))
