"""From a running `forward` to its syntax tree, and from a changed tree back to a function."""

import __future__

import ast
import linecache
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, update_wrapper
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import CellType, CodeType, FunctionType
from typing import Any

_SEE_LOCALS = {"locals", "vars", "eval", "exec"}


def tree_of(function: Any) -> ast.FunctionDef | None:
    """None unless the file still compiles to the very code that is running. The tree is shared."""
    if type(function) is not FunctionType or hasattr(function, "__wrapped__"):
        return None
    code = function.__code__
    is_resumable = code.co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR)
    if is_resumable or not code.co_argcount or _SEE_LOCALS & {*code.co_names}:
        return None
    with suppress(SyntaxError, ValueError):
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        definitions, compiled = _parsed(text)
        if (tree := definitions.get((code.co_name, code.co_firstlineno))) is None:
            return None
        # A file compiles a call of an imported module's function otherwise than a notebook does.
        in_file = compiled.get((code.co_name, code.co_firstlineno))
        if any(x and _essence(x) == _essence(code) for x in (in_file, _code_of(tree, code, ()))):
            return tree
    return None


def function_from(tree: ast.FunctionDef, original: Any, extras: Mapping[str, object]) -> Any:
    """With the original's globals, closure and line numbers. `extras` are more free variables."""
    code = _code_of(ast.fix_missing_locations(tree), original.__code__, tuple(extras))
    cells = dict(zip(original.__code__.co_freevars, original.__closure__ or (), strict=True))
    cells |= {name: CellType(value) for name, value in extras.items()}
    closure = tuple(cells[name] for name in code.co_freevars)
    function = FunctionType(code, original.__globals__, None, original.__defaults__, closure)
    function.__kwdefaults__ = original.__kwdefaults__
    update_wrapper(function, original)
    del vars(function)["__wrapped__"]  # a tracer that unwrapped it would mix the two up
    function.__name__ = "forward"
    return function


@lru_cache(8)
def _parsed(text: str) -> tuple[dict[Any, ast.FunctionDef], dict[Any, CodeType]]:
    """A file's functions, by name and first line."""
    module = ast.parse(text)
    definitions = {
        (node.name, min([node.lineno, *(x.lineno for x in node.decorator_list)])): node
        for node in ast.walk(module)
        if isinstance(node, ast.FunctionDef)
    }
    every = _codes_in(compile(module, "", "exec", dont_inherit=True))
    return definitions, {(code.co_name, code.co_firstlineno): code for code in every}


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _codes_in(constant)


def _essence(code: CodeType) -> tuple[object, ...]:
    constants = [_essence(x) if isinstance(x, CodeType) else repr(x) for x in code.co_consts]
    return code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants


def _code_of(tree: ast.FunctionDef, like: CodeType, extras: tuple[str, ...]) -> CodeType:
    """Compiled inside a class of the same name, for `super()` and private names. Nothing is run."""
    *_, owner, _ = "", *like.co_qualname.split(".")
    free = ", ".join(name for name in (*like.co_freevars, *extras) if name != "__class__")
    module: Any = ast.parse(
        f"def _({free}):\n class {owner if owner.isidentifier() else '_'}: pass"
    )
    outer = module.body[0].body
    outer[0].body = [tree]
    if outer[0].name not in like.co_freevars:  # or the class's name would be this stand-in
        outer.insert(0, ast.copy_location(ast.Global([outer[0].name]), outer[0]))
    flags = like.co_flags & __future__.annotations.compiler_flag
    compiled = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    return next(code for code in _codes_in(compiled) if code.co_name == tree.name)
