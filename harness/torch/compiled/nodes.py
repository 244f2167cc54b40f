"""What can be known of a node in Dynamo's graph, which may mutate tensors and switch modes."""

import inspect
import operator
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node
from torch.nn import functional

_MODULES = (
    "torch", "torch.functional", "torch.nn.functional", "torch._C._nn", "torch._C._special",
    "torch._C._linalg", "_operator", "math", "builtins",
)  # fmt: skip
_ASSIGNMENTS = {
    "setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "imatmul", "iand",
    "ior", "ixor", "ilshift", "irshift",
}  # fmt: skip
_WRITE_TO_A_PARAMETER = ("embedding", "embedding_bag", "batch_norm", "instance_norm")
_COPIES = ("to", "type", "type_as", "float", "half", "bfloat16", "contiguous", "clone")
_OVERLOADS = torch._ops.OpOverload, torch._ops.OpOverloadPacket


def value_of(node: Any) -> Any:
    """What Dynamo's trace gave for it."""
    return node.meta.get("example_value") if isinstance(node, Node) else node


def is_plain_tensor(node: Any) -> bool:
    value = value_of(node)
    if type(value) is not FakeTensor or torch._C._functorch.is_functorch_wrapped_tensor(value):
        return False
    return value.layout is torch.strided and not value.is_nested


def name_of(node: Node) -> str | None:
    """None unless it calls a tensor's method, or one of PyTorch's or Python's own functions."""
    if node.op == "call_method":
        return node.target
    if node.op != "call_function" or isinstance(node.target, _OVERLOADS):
        return None
    return node.target.__name__ if getattr(node.target, "__module__", "") in _MODULES else None


def argument(node: Node, index: int, name: str, default: Any = None) -> Any:
    return node.args[index] if index < len(node.args) else node.kwargs.get(name, default)


def users_of(node: Node) -> list[Node]:
    """Of its values. Only some graphs read a size, and the others hold it as a constant."""
    return [user for user in node.users if name_of(user) != "size"]


def only_user(node: Node) -> Node | None:
    users = users_of(node)
    return users[0] if len(users) == 1 else None


def is_in_place(node: Node) -> bool:
    name = name_of(node) or ""
    if name.strip("_") in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__")):
        return True
    if not (name and inspect.isfunction(node.target)):
        return False
    positional = zip(inspect.signature(node.target).parameters, node.args, strict=False)
    return bool({**dict(positional), **node.kwargs}.get("inplace"))


def is_pure(node: Node) -> bool:
    """A call that switches a mode, such as autocast, has no value."""
    if node.op in ("placeholder", "get_attr"):
        return True
    if value_of(node) is None or node.kwargs.get("out") is not None:
        return False
    if isinstance(node.target, torch._ops.OpOverload):
        return not node.target._schema.is_mutable
    if isinstance(node.target, torch._ops.OpOverloadPacket):
        return not any(schema.is_mutable for schema in node.target._schemas.values())
    return name_of(node) not in (None, *_WRITE_TO_A_PARAMETER) and not is_in_place(node)


def keeps_values(node: Node, dtype: torch.dtype) -> bool:
    """A dropout that drops nothing, or a copy that is no coarser than `dtype`."""
    if not (node.args and is_plain_tensor(node) and is_plain_tensor(node.args[0])):
        return False
    if node.target is functional.dropout:
        share, is_training = argument(node, 1, "p", 0.5), argument(node, 2, "training", True)
        return is_training is False or (not isinstance(share, Node) and share == 0)
    given, result = value_of(node.args[0]), value_of(node)
    is_copy = name_of(node) in _COPIES and "memory_format" not in node.kwargs
    return is_copy and result.device == given.device and result.dtype in (dtype, torch.float32)


def with_copies(node: Node, dtype: torch.dtype) -> list[Node]:
    """The node, and those after it that only hand its values on."""
    user = only_user(node)
    if user is None or not keeps_values(user, dtype) or user.args[0] is not node:
        return [node]
    return [node, *with_copies(user, dtype)]


def other_operand(node: Node, name: str, operand: Node) -> Node | None:
    """If the node is the plain `add` or `mul` of `operand` and another tensor."""
    if node.kwargs or len(node.args) != 2 or operand not in node.args:
        return None
    is_own = name_of(node) in (f"i{name}", f"{name}_") and node.args[0] is operand
    other = node.args[node.args[0] is operand]
    is_match = (is_own or name_of(node) == name) and other is not operand
    return other if is_match and isinstance(value_of(other), Tensor) else None


def index_of(node: Node) -> int | None:
    is_item = node.target is operator.getitem and type(node.args[1]) is int
    return node.args[1] if is_item else None


def can_run_at_once(members: Collection[Node]) -> bool:
    """Whether the nodes among them leave every tensor and mode as it was."""
    node, last = min(members), max(members)
    stream = last.meta.get("custom")  # and any other annotation of a region
    if any(member.meta.get("custom") != stream for member in members):
        return False
    while node is not last and (node in members or is_pure(node)):
        node = node.next
    return node is last
