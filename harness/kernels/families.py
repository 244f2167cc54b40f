"""Every family of GEMM kernels, and how a tuning table names their configurations."""

from collections.abc import Mapping
from typing import Any

from harness.kernels.experts.family import ExpertsFamily
from harness.kernels.family import Config, KernelFamily
from harness.kernels.grouped.family import GroupedFamily
from harness.kernels.packed.family import PackedFamily
from harness.kernels.persistent.family import PersistentFamily
from harness.kernels.portable.family import PortableFamily
from harness.kernels.shared_input.family import SharedPersistentFamily, SharedSkinnyFamily
from harness.kernels.skinny.family import SkinnyFamily
from harness.spec import DeviceSpec, Problem

_EVERY: tuple[KernelFamily[Any], ...] = (
    PersistentFamily(),
    SkinnyFamily(),
    SharedPersistentFamily(),
    SharedSkinnyFamily(),
    GroupedFamily(),
    PackedFamily(),
    ExpertsFamily(),
    PortableFamily(),
)
FAMILIES = {family.config_type.kernel: family for family in _EVERY}


def family_of(config: Config) -> KernelFamily[Any]:
    return FAMILIES[config.kernel]


def families_for(problem: Problem, device: DeviceSpec) -> list[KernelFamily[Any]]:
    able = [family for family in FAMILIES.values() if not family.declines(problem, device)]
    return [family for family in able if not family.is_last_resort] or able


def stored_form(config: Config) -> dict[str, int | str]:
    """A knob that is itself a configuration has its own form, under `knob.name`."""
    stored: dict[str, int | str] = {"family": config.kernel, "revision": family_of(config).revision}
    for knob, value in vars(config).items():
        if isinstance(value, Config):
            stored |= {f"{knob}.{name}": own for name, own in stored_form(value).items()}
        elif value is not None:
            stored[knob] = value
    return stored


def config_from(stored: Mapping[str, Any]) -> Config:
    """Raises `ValueError` if this release has no such configuration."""
    knobs: dict[str, Any] = {}
    parts: dict[str, dict[str, Any]] = {}
    for path, value in stored.items():
        knob, _, inner = path.partition(".")
        (parts.setdefault(knob, {}) if inner else knobs)[inner or knob] = value
    name, revision = knobs.pop("family", None), knobs.pop("revision", None)
    if name not in FAMILIES or revision != FAMILIES[name].revision:
        raise ValueError(f"this release has no revision {revision} of a {name} kernel")
    try:
        if all(type(value) is int and value >= 0 for value in knobs.values()):
            tiles = {knob: config_from(part) for knob, part in parts.items()}
            return FAMILIES[name].config_type(**knobs, **tiles)
    except TypeError:
        pass
    raise ValueError(f"{knobs} is no configuration of the {name} kernel")
