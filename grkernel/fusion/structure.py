"""Takes the items out of nested tuples, lists and dicts, and puts others in their place."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from grkernel.errors import ArgumentError

MOST_NESTING = 32


def flatten(value: Any, items: list[Any], depth: int = 0) -> Hashable:
    """Appends the items, and returns the structure."""
    kind: Any = type(value)
    if kind not in (tuple, list, dict) and not (
        isinstance(value, tuple) and hasattr(kind, "_make")
    ):
        items.append(value)
        return None
    if depth > MOST_NESTING:
        raise ArgumentError(f"tuples, lists and dicts may be nested at most {MOST_NESTING} deep")
    parts = value.values() if kind is dict else value
    keys = tuple(value) if kind is dict else None
    return kind, keys, tuple([flatten(part, items, depth + 1) for part in parts])


def rebuild(structure: Any, items: Iterator[Any]) -> Any:
    if structure is None:
        return next(items)
    kind, keys, parts = structure
    values = [rebuild(part, items) for part in parts]
    if kind is dict:
        return dict(zip(keys, values, strict=True))
    return getattr(kind, "_make", kind)(values)
