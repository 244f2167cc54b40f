"""The adapter that gives a block a `forward` which fuses."""

import ast
from abc import ABCMeta
from collections import defaultdict
from copy import deepcopy
from functools import cache
from typing import Any

import torch
from torch import nn

from harness.torch.fusion import ahead
from harness.torch.fusion.rewriting.rewriter import Rewriter
from harness.torch.fusion.rewriting.scope import Scope
from harness.torch.fusion.rewriting.source import function_from, tree_of
from harness.torch.fusion.roles import is_called_plainly, member
from harness.torch.layers import linear_base
from harness.torch.switching import ORIGINALS, Forward, Mode

_RESIDUAL, _ORIGINAL = "_gemm_staircase_residual", "_gemm_staircase_original"
# Whether the result is a tuple's first item, and whether the residual is the left operand.
Adding = tuple[bool, bool] | None
# By function and form, each rewriting with the questions that led to it and their answers.
_KNOWN: dict[Any, list[tuple[dict[Any, Any], Forward | None]]] = defaultdict(list)
_tree_of = cache(tree_of)


def adapter(block: nn.Module, kind: Any, mode: Mode) -> Forward | None:
    if not (mode.fuse and _may_be_subclassed(kind) and (forward := _rewritten(block, kind, None))):
        return None
    ahead.expect(block, vars(forward)["sites"])
    return forward


def _may_be_subclassed(kind: Any) -> bool:
    """A class that hears of its subclasses may keep a registry of them."""
    hears = any("__init_subclass__" in vars(base) for base in kind.__mro__[:-1])
    return (
        type(kind) in (type, ABCMeta) and not hears and not issubclass(kind, torch.fx.GraphModule)
    )


def _rewritten(block: nn.Module, kind: Any, adding: Adding) -> Forward | None:
    try:
        if not any(linear_base(type(module)) for module in [*block.modules()][1:]):
            return None
    except AttributeError:  # a copy is under way, which reached this block from its child
        return None
    known = _KNOWN[kind.forward, adding]
    for answers, forward in known:
        if all(
            question(block, *details) == answer for (question, *details), answer in answers.items()
        ):
            return forward
    answers = {}

    def ask(question: Any, *details: Any) -> Any:
        if (question, *details) not in answers:
            answers[question, *details] = question(block, *details)
        return answers[question, *details]

    known.append((answers, forward := _rewrite(kind.forward, ask, adding)))
    return forward


def _rewrite(function: Any, ask: Any, adding: Adding) -> Forward | None:
    is_sequence = function is nn.Sequential.forward
    tree = _unrolled(ask(_sequence_of), function) if is_sequence else deepcopy(_tree_of(function))
    if tree is None or not (scope := Scope(tree, function, ask)).is_plain:
        return None
    if adding and not _add_to_results(tree, *adding):
        return None
    rewriter = Rewriter(scope, _adder_role)
    tree.body = rewriter.rewritten(tree.body)
    if not (rewriter.adds_residual if adding else rewriter.first_choices):
        return None
    forward = function_from(tree, function, rewriter.free_variables | {_ORIGINAL: function})
    forward.sites = rewriter.first_choices
    return forward


def _adder_role(block: nn.Module, name: str, *adding: bool) -> tuple[Any, ...] | None:
    child = member(block, name)
    kind: Any = ORIGINALS.get(type(child), type(child))
    if not (isinstance(child, nn.Module) and is_called_plainly(kind)):
        return None
    forward = _rewritten(child, kind, (adding[0], adding[1]))
    return forward and (kind, kind.forward, forward)


def _add_to_results(tree: ast.FunctionDef, in_tuple: bool, is_residual_first: bool) -> bool:
    """False if any result cannot take it, as inside a `with`, which would then cover the sum."""

    def returns_in(statements: list[ast.stmt]) -> list[Any]:
        branches = (x.body + x.orelse for x in statements if isinstance(x, ast.If))
        own = [x for x in statements if isinstance(x, ast.Return)]
        return own + [found for branch in branches for found in returns_in(branch)]

    returns = returns_in(tree.body)
    if len(returns) != sum(isinstance(node, ast.Return) for node in ast.walk(tree)):
        return False
    for statement in returns:
        items = getattr(statement.value, "elts", [None]) if in_tuple else [statement.value]
        if not items or items[0] is None or isinstance(items[0], ast.Starred):
            return False
        terms = [ast.Name(_RESIDUAL, ast.Load()), items[0]][:: 1 if is_residual_first else -1]
        items[0] = ast.copy_location(ast.BinOp(terms[0], ast.Add(), terms[1]), items[0])
        statement.value = statement.value if in_tuple else items[0]
    (tree.args.posonlyargs or tree.args.args).insert(1, ast.arg(_RESIDUAL))
    return True


def _sequence_of(block: Any) -> tuple[str, ...] | None:
    return tuple(block._modules) if type(block).__iter__ is nn.Sequential.__iter__ else None


def _unrolled(names: tuple[str, ...] | None, function: Any) -> ast.FunctionDef | None:
    """`nn.Sequential`'s loop, for these children. A slice or a longer one runs the loop itself."""
    if names is None:
        return None
    lines = [
        "def forward(self, input):",
        f" if _is_compiling() or (*self._modules,) != {names!r}: return {_ORIGINAL}(self, input)",
        *[" input = self.child(input)"] * len(names),
        " return input",
    ]
    tree: Any = ast.parse("\n".join(lines)).body[0]
    for statement, name in zip(tree.body[1:], names, strict=False):
        statement.value.func.attr = name  # which need not be an identifier
    return ast.increment_lineno(tree, function.__code__.co_firstlineno - 1)
