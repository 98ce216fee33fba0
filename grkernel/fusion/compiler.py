"""From a graph to a plan: the passes, in order."""

from __future__ import annotations

from collections.abc import Sequence

from grkernel.fusion.codegen.kernel import generate_kernel
from grkernel.fusion.graph import Call, Constant, Input, Node
from grkernel.fusion.nest import Nest, Task
from grkernel.fusion.passes.drop_dead_code import drop_dead_code
from grkernel.fusion.passes.fold_views import fold_views
from grkernel.fusion.passes.form_groups import form_groups
from grkernel.fusion.passes.merge_duplicates import merge_duplicates
from grkernel.fusion.passes.order_loops import order_loops
from grkernel.fusion.passes.plan_buffers import plan_buffers
from grkernel.fusion.passes.separate_results import separate_results
from grkernel.fusion.passes.split_reductions import split_reductions
from grkernel.fusion.plan import Plan
from grkernel.fusion.steps import CallStep, LaunchStep
from grkernel.fusion.tracing import Trace, require_from
from grkernel.runtime.arrays.layout import Order


def compile_graph(
    results: Sequence[Node], trace: Trace | None = None, target: Node | None = None
) -> Plan:
    """With `target`, an input, the only result is written there and not to a new array."""
    roots = [target, *results] if target else list(results)
    nodes = drop_dead_code(roots)
    for node in nodes:
        if isinstance(node.operation, (Input, Constant)):
            require_from(trace, node.operation.trace)
    nodes, roots = merge_duplicates(nodes, roots)
    target = roots.pop(0) if target else None
    nodes, roots = separate_results(nodes, roots, has_target=target is not None)
    order = _memory_order(nodes)
    grouping = form_groups(nodes, roots)
    whole, buffers = fold_views(nodes, grouping, order, {roots[0]: target} if target else {})
    tasks: list[Task] = []
    for task in whole:
        tasks += split_reductions(order_loops(task)) if isinstance(task, Nest) else [task]
    outputs = [] if target else [buffers[root] for root in roots]
    owners = plan_buffers(tasks, outputs)
    steps = [
        LaunchStep(generate_kernel(task)) if isinstance(task, Nest) else CallStep(task, outputs)
        for task in tasks
    ]
    return Plan(steps, outputs, order, owners)


def _memory_order(nodes: list[Node]) -> Order:
    """That of the inputs of several dimensions, if they agree. Calls need C order."""
    orders = {
        node.operation.order if isinstance(node.operation, Input) else "C"
        for node in nodes
        if isinstance(node.operation, Call)
        or (isinstance(node.operation, Input) and len(node.shape) > 1)
    }
    return "F" if orders == {"F"} else "C"
