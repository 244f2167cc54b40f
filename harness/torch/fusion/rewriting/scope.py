"""What the names in one `forward` stand for, and which of its expressions may be moved."""

import ast
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from types import ModuleType
from typing import Any

from harness.torch.fusion.roles import Layer, layer_role

SIMPLE = (ast.Assign, ast.Return, ast.Expr)
# Each evaluates all its parts, once and from left to right.
_IN_ORDER = (ast.Call, ast.BinOp, ast.Tuple, ast.List, ast.Attribute, ast.Subscript, ast.keyword)
_LOOPS = (ast.For, ast.While)

Ask = Callable[..., Any]  # `ask(question, *details)` is `question(module, *details)`


class Scope:
    def __init__(self, tree: ast.FunctionDef, function: Any, ask: Ask) -> None:
        self.ask, self._globals, code = ask, function.__globals__, function.__code__
        self.tree = deepcopy(tree)  # as it was written
        self.self = [*tree.args.posonlyargs, *tree.args.args][0].arg
        self._own = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        self.captured = {*code.co_cellvars, *code.co_freevars}
        self._last_read: dict[str, tuple[int, int]] = {}
        for name in reads(tree):
            place = name.lineno, name.col_offset
            self._last_read[name.id] = max(place, self._last_read.get(name.id, place))
        # Code that comes earlier may run later, and an exception skips what would overwrite a name.
        repeated = (node for node in ast.walk(tree) if isinstance(node, _LOOPS))
        self._read_in_loops = {name.id for name in reads(*repeated)}
        self.is_plain = self.self not in written(tree) and not any(
            isinstance(node, ast.NamedExpr | ast.Global | ast.Nonlocal) for node in ast.walk(tree)
        )

    def member(self, node: ast.expr) -> str | None:
        """`name`, of `self.name`."""
        is_member = isinstance(node, ast.Attribute) and is_name(node.value, self.self)
        return node.attr if is_member else None  # type: ignore[attr-defined]

    def layer_call(self, node: ast.AST) -> tuple[str, Layer, ast.expr] | None:
        """The layer's name, what it is, and its input."""
        if not (is_unary_call(node) and (name := self.member(node.func))):  # type: ignore[attr-defined]
            return None
        layer = self.ask(layer_role, name)
        return layer and (name, layer, node.args[0])  # type: ignore[attr-defined]

    def is_local(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id in self._own

    def global_value(self, node: ast.expr) -> Any:
        """Of a name such as `nn.functional.gelu`, or None."""
        if isinstance(node, ast.Attribute):
            owner = self.global_value(node.value)
            return getattr(owner, node.attr, None) if isinstance(owner, ModuleType) else None
        is_global = isinstance(node, ast.Name) and node.id not in self._own
        return self._globals.get(node.id) if is_global else None  # type: ignore[attr-defined]

    def is_dead_after(self, name: str, statement: ast.stmt) -> bool:
        if isinstance(statement, ast.Return):
            return True
        if hasattr(statement, "was_hoisted"):  # out of a statement that is still to run
            return False
        end = statement.end_lineno or 0, statement.end_col_offset or 0
        return name not in self._read_in_loops and self._last_read.get(name, end) <= end


def is_name(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def is_unary_call(node: ast.AST, keywords: bool = False) -> bool:
    if not isinstance(node, ast.Call) or (node.keywords and not keywords):
        return False
    return len(node.args) == 1 and not isinstance(node.args[0], ast.Starred)


def is_lookup(node: ast.AST) -> bool:
    """It only reads, so it may be evaluated earlier, later or twice."""
    if isinstance(node, ast.Attribute | ast.keyword):
        return is_lookup(node.value)
    return isinstance(node, ast.Name | ast.Constant)


def reads(*nodes: ast.AST) -> list[ast.Name]:
    """`del` and `+=` need a value too."""
    every = [node for root in nodes for node in ast.walk(root)]
    updated = [node.target for node in every if isinstance(node, ast.AugAssign)]
    names = (node for node in every if isinstance(node, ast.Name))
    return [name for name in names if not isinstance(name.ctx, ast.Store) or name in updated]


def written(*nodes: ast.AST) -> set[str]:
    names = (node for root in nodes for node in ast.walk(root) if isinstance(node, ast.Name))
    return {name.id for name in names if not isinstance(name.ctx, ast.Load)}


def may_write_in_place(statement: ast.stmt) -> bool:
    for node in ast.walk(statement):
        if isinstance(node, ast.keyword) and node.arg in ("out", "inplace"):
            return True
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("_"):
            return True
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            return True
    return False


def _parts(node: ast.AST) -> Iterable[ast.AST]:
    parts = ast.iter_child_nodes(node) if isinstance(node, _IN_ORDER) else ()
    return (part for part in parts if isinstance(part, ast.expr | ast.keyword))


def evaluated_first(node: ast.AST) -> Iterator[ast.AST]:
    """The expression, and those of its parts that only lookups come before. The outermost first."""
    yield node
    for part in _parts(node):
        yield from evaluated_first(part)
        if not is_lookup(part):
            return


def always_evaluated(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for part in _parts(node):
        yield from always_evaluated(part)
