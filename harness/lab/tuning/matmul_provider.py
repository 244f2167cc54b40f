"""What `matmul` would run, as a provider or in words, and the time that no kernel beats by much."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from harness.gpu.device import current_device
from harness.kernels.families import family_of
from harness.kernels.repacking import after_repacking
from harness.lab.timing.traffic import bytes_touched
from harness.ops.custom.steps import custom_steps, why_not_custom
from harness.ops.select.choice import Choice, choose, custom_route
from harness.ops.select.ranking import predicted
from harness.ops.select.tuned import tuned_for
from harness.report.formats.values import duration
from harness.spec import DeviceSpec, Problem
from harness.spec.aspects.experts import Experts
from harness.spec.aspects.ragged import Ragged
from harness.spec.ceilings import TFLOPS, least_microseconds, multiplies_in
from harness.spec.device import H100
from harness.spec.errors import MachineError
from harness.spec.program import Step


def floor_microseconds(problem: Problem, device: DeviceSpec) -> float | None:
    """None for a card or a type whose ceilings we do not know."""
    is_known = device.name == H100.name and multiplies_in(problem) in TFLOPS
    return least_microseconds(problem, bytes_touched(problem)) if is_known else None


@dataclass(frozen=True)
class MatmulProvider:
    name: str = "matmul"
    uses_tuning: bool = True
    knobs: Mapping[str, int] = field(default_factory=dict)
    needs_hopper: bool = True

    def steps(self, problem: Problem, device: DeviceSpec) -> list[Step]:
        """Those of our kernels, whichever backend `auto` would choose."""
        return custom_steps(problem, self.choice(problem, device, "custom").config, device)

    def details(self, problem: Problem, device: DeviceSpec) -> dict[str, Any]:
        return {
            "route": custom_route(problem, self.choice(problem, device, "custom")).name,
            "auto_backend": self.choice(problem, device, "auto").backend,
            "floor_microseconds": floor_microseconds(problem, device),
        }

    def choice(self, problem: Problem, device: DeviceSpec, backend: str) -> Choice:
        tuned = tuned_for(problem, device) if self.uses_tuning else None
        return choose(problem, device, backend, tuned)


def explanation(problem: Problem) -> str:
    """Worked out with no launch and no compile."""
    try:
        device = current_device().spec
        tuned, notes = tuned_for(problem, device), []
    except MachineError:
        device, tuned, notes = H100, None, [f"There is no GPU here: this is for an {H100.name}."]
    auto = choose(problem, device, "auto", tuned)
    is_ours = auto.backend == "custom"
    lines = {
        "route": custom_route(problem, auto).name if is_ours else "cublaslt",
        "reason": custom_route(problem, auto).reason if is_ours else auto.reason,
    }
    ours = None if why_not_custom(problem, device) else choose(problem, device, "custom", tuned)
    if ours and ours.config:
        config, aligned = ours.config, after_repacking(problem)
        if not is_ours:
            lines['with backend="custom"'] = custom_route(problem, ours).name
        lines |= family_of(config).facts(aligned, config, device)
        lines["predicted multiply"] = duration(predicted(aligned, [config], device)[0])
    lines["floor"] = duration(floor_microseconds(problem, device)) or "unknown for this GPU or type"
    width = max(map(len, lines))
    answers = (f"  {what:<{width}}  {answer}" for what, answer in lines.items())
    return "\n".join([f"{_function_for(problem)} on {problem}", *answers, *notes])


def _function_for(problem: Problem) -> str:
    if isinstance(problem.grouping, Experts):
        return "moe"
    return "grouped_matmul" if isinstance(problem.grouping, Ragged) else "matmul"
