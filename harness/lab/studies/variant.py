"""A stage under another name."""

from collections.abc import Mapping
from dataclasses import dataclass

from harness.spec.device import DeviceSpec
from harness.spec.problem import Problem
from harness.spec.program import Step
from harness.stage import Stage


@dataclass(frozen=True)
class Variant:
    name: str
    stage: Stage

    @property
    def knobs(self) -> Mapping[str, int]:
        return {}  # the name says it

    @property
    def needs_hopper(self) -> bool:
        return self.stage.needs_hopper

    def steps(self, problem: Problem, device: DeviceSpec) -> list[Step]:
        return self.stage.steps(problem, device)
