"""Finds the nodes that one fused op can replace. No choice here depends on the number of rows,
apart from a residual's, which is why batch-invariant layers take none."""

from typing import NamedTuple

from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from harness.torch.compiled import nodes
from harness.torch.compiled.formulas import Formula, formula_after
from harness.torch.compiled.layers import Layer, layer_at, starts_aligned
from harness.torch.compiled.nodes import can_run_at_once, only_user, users_of, value_of

_MOST_IN_A_LAUNCH = 3


class Part(NamedTuple):
    layer: Layer
    half: int | None = None  # of a layer that joins the gate to the up projection


class Mlp(NamedTuple):
    members: list[Node]  # the last gives the result
    gate: Part | None = None  # or the only first layer
    formula: Formula | None = None
    up: Part | None = None
    down: Layer | None = None
    residual: Node | None = None


def mlp_from(layer: Layer) -> Mlp | None:
    """The longest that starts with this layer."""
    if not (first := _joined(layer) or _separate(layer)):
        return _with_residual(Mlp([layer.node], down=layer))
    if not can_run_at_once(first.members):
        return None
    if whole := _with_down(first, layer):
        return _with_residual(whole) or whole
    # Inductor would put the activation into whatever arithmetic comes next, at no cost.
    hidden = first.members[-1]
    is_stored = all(user.op == "output" or layer_at(user) for user in users_of(hidden))
    return first if is_stored and value_of(hidden).dtype is layer.dtype else None


def projections_in(graph: Graph) -> list[list[Layer]]:
    """Each runs where its first layer did."""
    groups: list[list[Layer]] = []
    latest: dict[object, list[Layer]] = {}
    for layer in filter(None, map(layer_at, graph.nodes)):
        if not (layer.has_contiguous_k and layer.node.users and starts_aligned(value_of(layer.x))):
            continue
        group = latest.get(layer.kind, [])
        if 0 < len(group) < _MOST_IN_A_LAUNCH and _can_join(group[0].node, layer):
            group.append(layer)
        else:
            groups.append([layer])
            latest[layer.kind] = groups[-1]
    return [group for group in groups if len(group) > 1]


def _can_join(first: Node, layer: Layer) -> bool:
    is_ready = all(x < first or x.op == "get_attr" for x in layer.node.all_input_nodes)
    return is_ready and can_run_at_once([first, layer.node])


def _separate(layer: Layer) -> Mlp | None:
    if not (formula := formula_after(layer.node)):
        return None
    members = [layer.node, *formula.steps]
    product, factor = _times(members[-1])
    up = factor and layer_at(factor)
    if not (up and up.kind == layer.kind and up.columns == layer.columns):
        return Mlp(members, Part(layer), formula)
    if only_user(factor) is not product or not (layer.has_contiguous_k and up.has_contiguous_k):
        return None
    members += factor, *nodes.with_copies(product, layer.dtype)
    return Mlp(members, Part(layer), formula, Part(up))


def _joined(layer: Layer) -> Mlp | None:
    split = only_user(layer.node)
    if not (split and _is_halving(split, layer) and layer.has_contiguous_k):
        return None
    halves = {nodes.index_of(user): user for user in split.users}
    if len(split.users) != 2 or set(halves) != {0, 1}:
        return None
    for gate, up in ((0, 1), (1, 0)):
        if formula := formula_after(halves[gate]):
            product, factor = _times(formula.steps[-1])
            if factor is halves[up] and only_user(factor) is product:
                last = nodes.with_copies(product, layer.dtype)
                members = [layer.node, split, *halves.values(), *formula.steps, *last]
                return Mlp(members, Part(layer, gate), formula, Part(layer, up))
    return None


def _is_halving(node: Node, layer: Layer) -> bool:
    """Into two blocks of columns, each of them aligned."""
    if nodes.name_of(node) not in ("chunk", "split") or layer.columns % 16:
        return False
    is_by_column = nodes.argument(node, 2, "dim", 0) in (-1, value_of(layer.node).ndim - 1)
    return is_by_column and [x.shape[-1] for x in value_of(node)] == [layer.columns // 2] * 2


def _times(node: Node) -> tuple[Node | None, Node | None]:
    """Its only user, and the tensor that it is multiplied by there."""
    user = only_user(node)
    return user, user and nodes.other_operand(user, "mul", node)


def _with_down(first: Mlp, layer: Layer) -> Mlp | None:
    hidden = first.members[-1]
    down = (user := only_user(hidden)) and layer_at(user)
    if not down or down.x is not hidden or hidden in (down.weight, down.bias):
        return None
    if (down.dtype, down.batch_invariant) != (layer.dtype, layer.batch_invariant):
        return None
    members = [*first.members, down.node]
    return first._replace(members=members, down=down) if can_run_at_once(members) else None


def _with_residual(mlp: Mlp) -> Mlp | None:
    """Only at the end of a graph. Elsewhere Inductor folds the addition into the next norm."""
    assert mlp.down
    copies = nodes.with_copies(mlp.down.node, mlp.down.dtype)
    total = only_user(copies[-1])
    residual = total and nodes.other_operand(total, "add", copies[-1])
    if mlp.down.batch_invariant or not nodes.is_plain_tensor(residual):
        return None
    if {user.op for user in users_of(total)} != {"output"} or residual in mlp.members:
        return None
    product = value_of(mlp.down.node)
    for value in map(value_of, (residual, total)):
        is_alike = value.dtype is product.dtype and value.device == product.device
        if not (is_alike and statically_known_true(sym_eq(value.shape, product.shape))):
            return None
        if not statically_known_true(sym_eq(value.stride(), product.stride())):
            return None
    members = [*mlp.members, *copies[1:], total]
    return mlp._replace(members=members, residual=residual) if can_run_at_once(members) else None
