"""Puts a fused attempt before each match, whose own statements stay for when that declines:

_fused = None if _is_compiling() else _site(self, x, residual)
if _fused is None:
    hidden = self.fc2(self.act(self.fc1(x)))
    out = residual + hidden
else:
    out = _fused
"""

import ast
from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from itertools import count, groupby
from typing import Any

from torch.compiler import is_compiling

from harness.torch.fusion.rewriting.chains import Chain, Matcher
from harness.torch.fusion.rewriting.meeting import results_meet
from harness.torch.fusion.rewriting.round_trips import round_trips
from harness.torch.fusion.rewriting.scope import (
    SIMPLE,
    Scope,
    always_evaluated,
    evaluated_first,
    may_write_in_place,
    reads,
    written,
)
from harness.torch.fusion.round_trip import RoundTripSite
from harness.torch.fusion.sites import AddingChild, Mlp, Projections, Site

Statements = list[ast.stmt]
_NESTING = (ast.If, ast.For, ast.While, ast.With)  # not `try`, whose handlers may read anything


class Rewriter:
    def __init__(self, scope: Scope, adder_role: Callable[..., Any]) -> None:
        self._scope, self._adder_role, self._numbers = scope, adder_role, count()
        self._sites: dict[str, Site | RoundTripSite] = {}
        self.first_choices: list[
            Site | RoundTripSite
        ] = []  # those that are not just for when another declines
        self.adds_residual = False

    @property
    def free_variables(self) -> dict[str, object]:
        return {"_is_compiling": is_compiling, **self._sites}

    def rewritten(self, statements: Statements) -> Statements:
        statements = self._with_round_trips(statements)
        for statement in statements:
            for field in ("body", "orelse") if isinstance(statement, _NESTING) else ():
                if inner := getattr(statement, field, None):
                    setattr(statement, field, self.rewritten(inner))
        return self._with_projections(self._with_chains(statements))

    def _with_round_trips(self, statements: Statements) -> Statements:
        found: Statements = []
        for index, statement in enumerate(statements):
            for variable, call, dropout in [
                *round_trips(self._scope, statement, statements[index + 1 :])
            ]:
                noted, site = self._name("noted"), self._site(RoundTripSite())
                found += _parsed(
                    f"{noted} = None if _is_compiling() else {site}.note({variable})", statement
                )
                modules = ", ".join(ast.unparse(x) if x else "None" for x in (call.func, dropout))
                text = f"{noted}[0] if {noted} and {site}({noted}, {variable}, {modules}) else _"
                choice: Any = _parsed(text, call)[0]
                choice.value.orelse, call.args[0] = call.args[0], choice.value
            found.append(statement)
        return found

    def _with_chains(self, statements: Statements) -> Statements:
        """From the end, so that the longest match is found first."""
        for root, statement in reversed([*enumerate(statements)]):
            if not isinstance(statement, SIMPLE) or statement.value is None:
                continue
            matcher = Matcher(self._scope, statements, root, self._adder_role)
            for node in evaluated_first(statement.value):
                if not hasattr(node, "was_tried") and (chain := matcher.match(node)):
                    vars(node)["was_tried"], first = True, root - len(chain.input.taken)
                    before, attempt = self._attempt(chain, node, statements[first : root + 1])
                    earlier = self._with_chains(statements[:first] + before)
                    return earlier + attempt + statements[root + 1 :]
        return statements

    def _attempt(
        self, chain: Chain, node: Any, region: Statements
    ) -> tuple[Statements, Statements]:
        """What must run before either branch, and the rest."""
        fused, x, last = self._name("fused"), chain.input.node, region[-1]
        self.adds_residual |= chain.residual is not None
        ending = deepcopy(last, {id(node): ast.Name(fused, ast.Load())})
        before, temporaries = list[ast.stmt](), [fused]
        if chain.adder:
            site = self._site(AddingChild(str(chain.down), chain.input.identities, *chain.adder))
            call, taken = (
                f"{site}({self._scope.self})",
                [self._adding(chain, fused, region), ending],
            )
        else:
            if not isinstance(x, ast.Name):
                temporaries.append(name := self._name("input"))
                before = [ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], x), x)]
                vars(before[0])["was_hoisted"] = True
                x = ast.copy_location(ast.Name(name, ast.Load()), x)
                region = deepcopy(region, {id(chain.input.node): x})
            call, taken = self._call_of_mlp(chain, x), self._with_chains([ending])
        stops = " or ".join(
            ["_is_compiling()", *(f"({ast.unparse(x)})" for x in chain.input.conditions)]
        )
        attempt = _parsed(f"{fused} = None if {stops} else {call}\nif {fused} is None: pass", node)
        chosen = len(self.first_choices)
        vars(attempt[1]).update(body=self._with_chains(region), orelse=taken)
        del self.first_choices[chosen:]
        if not isinstance(last, ast.Return):  # or they would keep their tensors alive
            attempt += _parsed(f"del {', '.join(temporaries)}", node)
        return before, attempt

    def _call_of_mlp(self, chain: Chain, x: ast.expr) -> str:
        local = chain.down if isinstance(chain.down, ast.expr) else None
        site = Mlp(
            chain.gate, chain.up, chain.gate_half, chain.activation, chain.activation_member,
            chain.down if isinstance(chain.down, str) else None, chain.input.identities,
            adds=chain.residual is not None,
        )  # fmt: skip
        given = [x, chain.residual, chain.factor or ast.Constant(1.0), local]
        arguments = (ast.unparse(value or ast.Constant(None)) for value in given)
        return f"{self._site(site)}({self._scope.self}, {', '.join(arguments)})"

    def _adding(self, chain: Chain, fused: str, region: Statements) -> ast.stmt:
        """The site has given the child's other `forward`, which takes the residual first."""
        call, result = chain.input.node, ast.Name(fused, ast.Store())
        target: ast.expr = result
        if chain.input.item == 0:
            target = ast.Tuple([result, *region[0].targets[0].elts[1:]], ast.Store())  # type: ignore[attr-defined]
        arguments: list[Any] = [call.func, chain.residual, *call.args]
        adding = ast.Call(ast.Name(fused, ast.Load()), arguments, call.keywords)
        return deepcopy(ast.copy_location(ast.Assign([target], adding), call))

    def _with_projections(self, statements: Statements) -> Statements:
        """Layers share a launch if neighbouring statements give them one variable, and no more."""
        found: Statements = []
        for _, run in groupby(statements, self._only_projected):
            own = [*run]
            calls = defaultdict(list)
            for node in self._layer_calls(own) if self._only_projected(own[0]) else ():
                name, layer, x = self._scope.layer_call(node)  # type: ignore[misc]
                if layer.is_k_contiguous:
                    calls[x.id, layer.has_bias].append((name, node))  # type: ignore[union-attr]
            for (variable, _), alike in calls.items():
                while len(alike) > 1 and variable not in written(*own[:-1]):
                    size = 2 if len(alike) == 4 else 3
                    found += self._share(variable, alike[:size])
                    alike = alike[size:]
            found += own
        return found

    def _layer_calls(self, statements: Statements) -> list[Any]:
        values = (x.value for x in statements if isinstance(x, SIMPLE) and x.value)
        every = (node for value in values for node in always_evaluated(value))
        calls = ((node, self._scope.layer_call(node)) for node in every)
        return [node for node, call in calls if call and isinstance(call[2], ast.Name)]

    def _only_projected(self, statement: ast.stmt) -> str | None:
        """The variable that it gives to layers, if it cannot change that in place."""
        inputs = [call.args[0] for call in self._layer_calls([statement])]
        if len({x.id for x in inputs}) != 1 or may_write_in_place(statement):
            return None
        asked = [
            node.value
            for node in ast.walk(statement)
            if isinstance(node, ast.Attribute) and node.attr in ("shape", "size", "dtype", "device")
        ]
        others = (x for x in reads(statement) if x.id == inputs[0].id and x not in inputs + asked)
        return None if any(others) else inputs[0].id

    def _share(self, variable: str, calls: list[tuple[str, Any]]) -> Statements:
        """Each call takes its result out of a dict, so nothing keeps that alive."""
        names = tuple(name for name, _ in calls)
        results, site = self._name("shared"), Projections(names, results_meet(self._scope, names))
        for index, (_, node) in enumerate(calls):
            statement: Any = _parsed(f"_ if {results} is None else {results}.pop({index})", node)[0]
            choice, choice.body = statement.value, deepcopy(node)
            node.__class__ = ast.IfExp
            vars(node).update(vars(choice))
        call = f"{self._site(site)}({self._scope.self}, {variable})"
        return _parsed(f"{results} = None if _is_compiling() else {call}", calls[0][1])

    def _name(self, stem: str) -> str:
        return f"_gemm_staircase_{stem}_{next(self._numbers)}"

    def _site(self, site: Site | RoundTripSite) -> str:
        self._sites[name := self._name("site")] = site
        self.first_choices.append(site)
        return name


def _parsed(text: str, place: ast.AST) -> Statements:
    """A traceback shows the line that it stands for."""
    module = ast.parse(text)
    for node in ast.walk(module):
        ast.copy_location(node, place)
    return module.body
