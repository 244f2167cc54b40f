"""Whether some layers' results leave a `forward` only once they have been combined.

Only then may they share an autograd node. Two heads of a model may be differentiated one at a time.
"""

import ast
from collections.abc import Collection

from harness.torch.fusion.rewriting.scope import Scope

# For each tensor that a value may be or hold, the layers whose results went into it.
Sources = set[frozenset[str]]

_CONTAINERS = (ast.Tuple, ast.List, ast.Dict, ast.IfExp, ast.Starred, ast.keyword)


def results_meet(scope: Scope, layers: Collection[str]) -> bool:
    variables: dict[str, Sources] = {}

    def sources_of(node: ast.AST) -> Sources:
        if isinstance(node, ast.Name):
            return variables.get(node.id, set())
        parts = {own for part in ast.iter_child_nodes(node) for own in sources_of(part)}
        if isinstance(node, ast.Call):
            if (name := scope.member(node.func)) and name in layers:
                return {frozenset([name])}
            if isinstance(scope.global_value(node.func), type) or ast.unparse(node.func) == "dict":
                return parts
        return parts if isinstance(node, _CONTAINERS) or not parts else {frozenset().union(*parts)}

    leaving: Sources = set()
    statements = (x for x in ast.walk(scope.tree) if isinstance(x, ast.stmt))
    for statement in sorted(statements, key=lambda x: (x.lineno, x.col_offset)):
        if (value := getattr(statement, "value", None)) is None:
            continue
        found, is_certain = sources_of(value), statement in scope.tree.body
        targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
        for target in (own for each in targets for own in getattr(each, "elts", [each])):
            if not isinstance(target, ast.Name):  # it is returned, passed on or stored
                leaving |= found
            elif isinstance(statement, ast.AugAssign):
                variables[target.id] = sources_of(ast.BinOp(target, statement.op, value))
            else:
                variables[target.id] = found if is_certain else found | sources_of(target)
    return leaving == {frozenset(layers)}
