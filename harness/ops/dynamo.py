"""For code that `torch.compile` may trace, and that must not import Dynamo."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def called_while_tracing(function: Function) -> Function:
    """Dynamo calls it while it traces, and leaves it out of the graph. This is all that
    `torch.compiler.assume_constant_result` does, apart from importing Dynamo."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


@called_while_tracing  # or Dynamo would copy all of `sys.modules`, and fail if that grew meanwhile
def is_imported(name: str) -> bool:
    return sys.modules.get(name) is not None
