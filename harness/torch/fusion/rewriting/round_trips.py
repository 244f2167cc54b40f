"""Matches an argument that is cast up, and then given to a layer that autocast casts it down for.

LoRA does so for each adapter. The site checks on every call that the first step was only a cast.
"""

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from harness.torch.fusion.rewriting.scope import Scope, is_name, is_unary_call, reads


class RoundTrip(NamedTuple):
    variable: str
    call: Any  # of the layer, whose argument is the variable or a dropout of it
    dropout: ast.expr | None


def round_trips(scope: Scope, cast: ast.stmt, later: list[ast.stmt]) -> Iterator[RoundTrip]:
    if not (variable := _widened(scope, cast)):
        return
    # The wide copy gets no gradient from the layer, so nobody may be able to ask for one.
    every = [node for node in ast.walk(scope.tree) if isinstance(node, ast.Call)]
    passed = [x for call in every for x in (*call.args, *(own.value for own in call.keywords))]
    after = (x for x in reads(scope.tree) if x.id == variable and x.lineno > (cast.end_lineno or 0))
    if any(x not in passed for x in after):
        return
    calls = [node for x in later for node in ast.walk(x) if isinstance(node, ast.Call)]
    inner = [call.args[0] for call in calls if is_unary_call(call)]
    for call in calls:
        if not is_unary_call(call) or not (scope.is_local(call.func) or scope.layer_call(call)):
            continue
        given: Any = call.args[0]
        if is_unary_call(given) and is_name(given.args[0], variable):
            if scope.is_local(given.func) or scope.member(given.func):
                yield RoundTrip(variable, call, given.func)
        elif is_name(given, variable) and not (scope.is_local(call.func) and call in inner):
            yield RoundTrip(variable, call, None)


def _widened(scope: Scope, statement: ast.stmt) -> str | None:
    """`x`, of `x = x.float()`, `x = x.to(w.dtype)` or `x = cast(x, w.dtype)`."""
    if not (isinstance(statement, ast.Assign) and isinstance(call := statement.value, ast.Call)):
        return None
    (target, *others), given = statement.targets, [*call.args, *(x.value for x in call.keywords)]
    names = {getattr(node, "attr", None) for node in given} | {getattr(call.func, "attr", None)}
    if others or not isinstance(target, ast.Name) or not names & {"dtype", "float32", "float"}:
        return None
    is_argument = any(x.arg == target.id for x in scope.tree.args.args)
    return target.id if is_argument and any(x.id == target.id for x in reads(call)) else None
