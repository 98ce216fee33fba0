"""`custom_op` and `elementwise`: operations made from a kernel, or from a C++ expression."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any

from grkernel.data.elements import DType
from grkernel.data.layout import Shape
from grkernel.errors import ArgumentError
from grkernel.fusion.aliases import layout_of
from grkernel.fusion.casting import number_type, working_type
from grkernel.fusion.codegen.library import built, type_name, whole_source
from grkernel.fusion.dispatch import run
from grkernel.fusion.fused import FusedFunction, holds_lazy
from grkernel.fusion.graph import OPERAND, OpaqueCall, Pointwise
from grkernel.fusion.lazy_array import LazyArray, called, is_array, lazy, on_device
from grkernel.fusion.operations.elementwise import applied, common_type, operand, typed
from grkernel.fusion.operations.table import ArrayFunction, always
from grkernel.fusion.pitfalls import require_plain_expression
from grkernel.fusion.steps import clear
from grkernel.fusion.structure import flatten, rebuild
from grkernel.fusion.tracing.trace import Trace, deferring
from grkernel.memory.allocation import checked_shape
from grkernel.runtime.arrays.array import DeviceArray
from grkernel.runtime.kernels.kernel import Kernel
from grkernel.runtime.submit import recorder
from grkernel.wording import count, describe

MOST_PARAMETERS = 32
_EXPRESSION_COST = 8  # The real cost is unknown, so assume that of `exp`.


class CustomOperation(FusedFunction):
    """What both functions return. It is pickled as `recipe`: the function and its arguments."""

    def __init__(self, function: Callable[..., Any], name: str, recipe: tuple[Any, ...]) -> None:
        function.__name__ = function.__qualname__ = name
        super().__init__(function)
        self.recipe = recipe

    def _call_in(self, trace: Trace, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        return self._function(*arguments, **named)  # It stores into none of its arguments.

    def __get__(self, instance: object, owner: type | None = None) -> CustomOperation:
        return self  # In a class, it is not a method.

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe


def custom_op(
    kernel: Kernel, outputs: Callable[..., Any], launch: Callable[..., object]
) -> FusedFunction:
    """Make an array operation from a kernel.

    `outputs(*arguments)` gives `(shape, dtype)`, or an argument that the output is like, or a list
    of those. `launch(kernel, *arguments, *outputs)` launches it, on DeviceArrays in C order.

    `outputs` gets arrays as lazy arrays. `launch` gets them contiguous, and they hold numbers, not
    records; the outputs start zeroed. It must only launch, and must not write its inputs: it may be
    recorded and replayed, and on lazy arrays it may be dropped if its outputs are not used, or run
    once for two equal calls. On DeviceArrays the operation runs at once.
    """
    if not isinstance(kernel, Kernel):
        raise ArgumentError(
            f"custom_op: expected a kernel from buildkernel or bindkernel, got {describe(kernel)}"
        )
    for name, rule in (("outputs", outputs), ("launch", launch)):
        if not callable(rule):
            raise ArgumentError(f"custom_op: {name} must be a function, got {describe(rule)}")

    @cache  # Equal calls then share one function, so that `merge_duplicates` can merge them.
    def runner(structure: Hashable, item_count: int) -> Callable[..., object]:
        def call(*items: Any) -> None:
            launch(kernel, *rebuild(structure, iter(items)), *items[item_count:])

        return call

    def operation(*arguments: Any) -> Any:
        items: list[Any] = []
        structure = flatten(arguments, items)
        trace = None if holds_lazy(items) else deferring()
        if trace is not None:
            items = [_in_c_order(on_device(each)) if is_array(each) else each for each in items]
            trace.flush()
        given = [lazy(each) if is_array(each) else each for each in items]
        described = outputs(*rebuild(structure, iter(given)))
        is_single = is_one_output(described)
        kinds = tuple(
            _output(kernel.name, each) for each in ([described] if is_single else described)
        )
        results: tuple[Any, ...]
        if trace is None:
            places = tuple(OPERAND if isinstance(each, LazyArray) else each for each in given)
            call = OpaqueCall(
                kernel.name, runner(structure, len(items)), places, kinds, kernel, needs_zeros=True
            )
            results = called(call, [each for each in given if isinstance(each, LazyArray)])
        else:
            with trace.launching(kernel):
                results = _launched(partial(runner(structure, len(items)), *items), kinds)
        return results[0] if is_single else results

    return CustomOperation(operation, kernel.name, (custom_op, (kernel, outputs, launch)))


def _in_c_order(array: DeviceArray) -> DeviceArray:
    is_ready = array.order == "C" and layout_of(array).is_dense("C")
    return array if is_ready else array.copy("C")


def _launched(
    launch: Callable[..., object], kinds: Sequence[tuple[Shape, DType]]
) -> tuple[DeviceArray, ...]:
    results = tuple(DeviceArray(dtype, shape) for shape, dtype in kinds)
    if (capture := recorder()) is None:
        launch(*results)
        return results
    with capture.keeping_apart():
        for result in results:
            clear(result)  # Each replay must find zeros.
        launch(*results)
    return results


def is_one_output(described: Any) -> bool:
    return not (
        isinstance(described, (tuple, list))
        and described
        and isinstance(described[-1], (tuple, list, LazyArray))
    )


def _output(name: str, described: Any) -> tuple[Shape, DType]:
    if isinstance(described, LazyArray):
        return described.shape, described.dtype
    if not isinstance(described, (tuple, list)) or len(described) != 2:
        raise ArgumentError(
            f"{name}: outputs must give (shape, dtype), an argument that the output is like, or a "
            f"list of those; got {describe(described)}"
        )
    where = f"{name}: an output's (shape, dtype)"
    return checked_shape(described[0], where), number_type(described[1], where)


def elementwise(
    parameters: str | Sequence[str], expression: str, dtype: Any = None
) -> FusedFunction:
    """An operation from a C++ expression, as in `elementwise("x, y", "x > 0 ? x : x * y")`.

    The arguments are broadcast, and cast to their common type `T`. The result has that type too,
    unless `dtype` is given.

    There may be up to 32 names. For half and bfloat16, `T` is `float`. Next to padding, the
    expression may also be evaluated for values that are then dropped. Text that C++ would read
    differently from how it looks is refused, such as `x // 2`, `0 < x < 1`, `1/2` and `x & 1 == 0`.
    Comments go in `/* */`.
    """
    names = parameters.replace(",", " ").split() if isinstance(parameters, str) else parameters
    if not (
        isinstance(names, (tuple, list))
        and 0 < len(set(map(str, names))) == len(names) <= MOST_PARAMETERS
        and all(
            isinstance(name, str) and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
            for name in names
        )
    ):
        raise ArgumentError(
            f"elementwise: expected 1 to {MOST_PARAMETERS} different names, and then the "
            f"expression, as in elementwise('x, y', 'x * y'); got {describe(parameters)}"
        )
    if not isinstance(expression, str) or not expression.strip():
        raise ArgumentError(f"elementwise: expected a C++ expression, got {describe(expression)}")
    require_plain_expression(expression.strip().rstrip(";"), names)
    wanted = None if dtype is None else number_type(dtype, "elementwise")
    instance = cache(partial(_instance, tuple(names), expression))

    def graph(*arguments: Any) -> LazyArray:
        if len(arguments) != len(names):
            raise ArgumentError(
                f"elementwise: expected {count(len(names), 'argument')} ({', '.join(names)}), "
                f"got {len(arguments)}"
            )
        operands = [operand(each) for each in arguments]
        common = common_type(operands)
        result = common if wanted is None else wanted
        inner, outer = working_type(common), working_type(result)
        arrays = [typed(each, common).astype(inner) for each in operands]
        return applied(instance(inner, outer), arrays, outer).astype(result)

    mapping = ArrayFunction(graph, always, is_elementwise=True)

    def operation(*arguments: Any) -> Any:
        return run(mapping, arguments, {})

    return CustomOperation(operation, "elementwise", (elementwise, (parameters, expression, dtype)))


def _instance(names: tuple[str, ...], expression: str, common: DType, result: DType) -> Pointwise:
    digest = hashlib.sha256(repr((names, expression, common, result)).encode()).hexdigest()
    function, kind = f"custom_{digest[:12]}", type_name(common)
    definition = (
        f"__device__ {type_name(result)} {function}({', '.join(f'{kind} {x}' for x in names)})\n"
        f"{{\n    using T [[maybe_unused]] = {kind};\n"
        f"    return\n        {expression.strip().rstrip(';')}\n    ;\n}}\n"
    )
    # Built alone, so that a mistake shows where the operation is used, and not in a large kernel.
    unset = ", ".join(["*in"] * len(names))
    head = f"__global__ void trial({kind}* in, {type_name(result)}* out)"
    built(whole_source(f"{head} {{ *out = {function}({unset}); }}", [definition]))
    operands = ", ".join(f"{{{at}}}" for at in range(len(names)))
    return Pointwise("custom", f"{function}({operands})", _EXPRESSION_COST, definition)
