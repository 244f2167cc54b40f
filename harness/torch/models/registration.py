"""Makes `experts_implementation="gemm_staircase"` valid in transformers, without importing it."""

import gc
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling

from harness.ops.dynamo import called_while_tracing
from harness.torch.models import block_fp8, experts
from harness.torch.models.adapter import attempt, format_of, in_order
from harness.torch.models.format import KNOWN, Format, is_switched

NAME = "gemm_staircase"
_DEFAULT = "grouped_mm"
_ARGUMENTS = ("hidden_states", "top_k_index", "top_k_weights")
# By transformers' module, its registry and the format of the experts that look there.
_REGISTRIES = {
    experts.INTERFACE: ("ALL_EXPERTS_FUNCTIONS", experts.DENSE_EXPERTS),
    block_fp8.SOURCE: ("ALL_FP8_EXPERTS_FUNCTIONS", block_fp8.FP8_EXPERTS),
}


def register() -> None:
    """Now, or when transformers imports those modules."""
    for name in _REGISTRIES:
        if source := sys.modules.get(name):
            _register_in(source)
    sys.meta_path.insert(0, _Finder())


def is_selected(module: nn.Module) -> bool:
    return getattr(vars(module).get("config"), "_experts_implementation", None) == NAME


def _register_in(source: ModuleType) -> None:
    name, format = _REGISTRIES[source.__name__]
    if (registry := getattr(source, name, None)) is not None:  # an older release has none
        registry.register(NAME, _implementation(registry, format))


def _implementation(registry: Any, format: Format) -> Any:
    def forward(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if not is_switched(module):  # or it has declined this call already
            if is_dynamo_compiling():
                _find_instances(type(module))
            inputs = in_order(_ARGUMENTS, args, kwargs) if kwargs else args
            if (out := attempt(format, module, False, inputs)) is not None:
                return out
        return registry[_DEFAULT](module, *args, **kwargs)

    return forward


@called_while_tracing
def _find_instances(kind: type) -> None:
    """Dynamo can pass a class to a function that it calls while it traces, but not a module."""
    for module in gc.get_referrers(kind):
        if type(module) is kind and is_selected(module) and (format := format_of(module)):
            KNOWN[module] = format


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _REGISTRIES:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None and spec.loader is not None:
                spec.loader = _Loader(spec.loader)
                return spec
        return None


class _Loader(Loader):
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register_in(module)
