"""Every result gets memory of its own: one that is an input, or is asked for twice, is copied."""

from __future__ import annotations

from grkernel.fusion.graph import Input, Node, Result, copied


def separate_results(
    nodes: list[Node], results: list[Node], has_target: bool
) -> tuple[list[Node], list[Node]]:
    # A call writes contiguous arrays only, and a target may be any view.
    kinds = (Input, Result) if has_target else (Input,)
    nodes, separate = nodes.copy(), dict[Node, None]()
    for result in results:
        if result in separate or isinstance(result.operation, kinds):
            nodes.append(result := copied(result))
        separate[result] = None
    return nodes, list(separate)
