"""The operations between a finished sum and the output. Each has a twin of the same name in
kernels/gemm/epilogue/operations/."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

from harness.spec.epilogue.activate import Activate
from harness.spec.epilogue.activation_gradient import ActivationGradient
from harness.spec.epilogue.add_bias import AddBias
from harness.spec.epilogue.add_residual import AddResidual
from harness.spec.epilogue.add_up_bias import AddUpBias
from harness.spec.epilogue.clamped_swish import ClampedSwish
from harness.spec.epilogue.gate import Gate
from harness.spec.epilogue.multiply_by_up import MultiplyByUp
from harness.spec.epilogue.operation import EpilogueOperation
from harness.spec.epilogue.quantise_output import QuantiseOutput
from harness.spec.epilogue.save_preactivation import SavePreactivation
from harness.spec.epilogue.scale import Scale
from harness.spec.epilogue.scale_output import ScaleOutput

# In the order in which they apply.
OPERATIONS: tuple[type[EpilogueOperation], ...] = (
    Scale,
    AddResidual,
    AddBias,
    AddUpBias,
    SavePreactivation,
    ClampedSwish,
    Activate,
    Gate,
    ActivationGradient,
    MultiplyByUp,
    ScaleOutput,
    QuantiseOutput,
)
OWNERS = {field.name: kind for kind in OPERATIONS for field in fields(kind)}


def with_terms(
    operations: Iterable[EpilogueOperation], terms: Mapping[str, Any]
) -> tuple[EpilogueOperation, ...]:
    """Sets the operations' fields by name, which adds those that now do something."""
    present = {type(operation): operation for operation in operations}
    changes: dict[type[EpilogueOperation], dict[str, Any]] = {}
    for name, value in terms.items():
        if name not in OWNERS:
            raise TypeError(f"a problem has no {name!r}: its epilogue has {', '.join(OWNERS)}")
        changes.setdefault(OWNERS[name], {})[name] = value
    for kind, own in changes.items():
        present[kind] = replace(present[kind], **own) if kind in present else kind(**own)
    return tuple(present[kind] for kind in OPERATIONS if kind in present and present[kind].applies)
