"""Common subexpressions: nodes that do the same to the same operands become one."""

from __future__ import annotations

from collections.abc import Hashable

from grkernel.fusion.graph import Node


def merge_duplicates(nodes: list[Node], results: list[Node]) -> tuple[list[Node], list[Node]]:
    distinct: dict[Hashable, Node] = {}
    merged: dict[Node, Node] = {}
    for node in nodes:
        operands = tuple([merged[operand] for operand in node.operands])
        key = (node.operation, operands, node.shape, node.dtype)
        same = node if operands == node.operands else Node(*key)
        merged[node] = distinct.setdefault(key, same)
    return list(distinct.values()), [merged[result] for result in results]
