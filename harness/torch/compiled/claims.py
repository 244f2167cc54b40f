"""Which of the graphs being compiled may be fused. A graph looks the same either way."""

from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from torch._guards import CompileContext
from torch.compiler import is_exporting

from harness.ops.dynamo import called_while_tracing

_OPTIONS: WeakKeyDictionary[Any, set[bool]] = WeakKeyDictionary()  # each graph's layers' `fuse`


@called_while_tracing
def note_layer(fuse: bool) -> bool:
    if not is_exporting() and (context := CompileContext.try_get()) is not None:
        _OPTIONS.setdefault(context, set()).add(fuse)
        if fuse:
            import_module("harness.torch.inductor").claim_for_fusion()
    return fuse


def is_fused() -> bool:
    """A node does not say which layer it came from, so one layer's refusal holds for its graph."""
    context = CompileContext.try_get()
    return context is not None and _OPTIONS.get(context) == {True}
