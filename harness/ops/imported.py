"""Whether the caller has imported a library, in code that `torch.compile` may trace."""

import sys


def is_imported(name: str) -> bool:
    return sys.modules.get(name) is not None


# Dynamo then calls it, where it would copy all of `sys.modules`, and fail if that grew meanwhile.
# This is all that `torch.compiler.assume_constant_result` does, apart from importing Dynamo.
vars(is_imported)["_dynamo_marked_constant"] = True
