"""Checking the integers that a descriptor is made from."""

import operator
from collections.abc import Iterable
from typing import TypeAlias

from harness.spec.errors import InputError

Ints: TypeAlias = tuple[int, ...]
OneOrMore: TypeAlias = int | Iterable[int]


def integers(what: str, given: OneOrMore, least: int | None = None) -> Ints:
    try:
        values = tuple(map(operator.index, given if isinstance(given, Iterable) else [given]))
    except TypeError:
        raise InputError(f"{what} must be integers, not {given!r}") from None
    if not values:
        raise InputError(f"{what} cannot be empty")
    if least is not None and min(values) < least:
        raise InputError(f"{what} must be at least {least}, not {min(values)}")
    return values
