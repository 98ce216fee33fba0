"""Where NumPy's protocols lead: to the graph if anything is lazy, and else to the device now.

Eager work is a fused function of one operation, so both forms share all their code.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any

import numpy as np

from grkernel.blas import products as blas
from grkernel.errors import ArgumentError
from grkernel.fusion.caching import Arguments, PlanCache
from grkernel.fusion.compiler import compile_graph
from grkernel.fusion.errors import UntraceableError
from grkernel.fusion.fused import compute, stays_lazy
from grkernel.fusion.graph import Input, nodes_of
from grkernel.fusion.lazy_array import LazyArray, fitted, lazy
from grkernel.fusion.memory import identity_of, may_overlap
from grkernel.fusion.operations.elementwise import apply_ufunc, unsupported
from grkernel.fusion.operations.products import matmul
from grkernel.fusion.operations.reductions import reduce
from grkernel.fusion.operations.table import FUNCTIONS, WITHOUT_KERNELS, Function
from grkernel.runtime.arrays.arithmetic import is_tracing
from grkernel.runtime.arrays.array import DeviceArray
from grkernel.runtime.arrays.creation import array
from grkernel.runtime.arrays.elements import kind_of
from grkernel.runtime.placement import current
from grkernel.runtime.wording import describe

_eager = cache(PlanCache)
_signature = cache(inspect.signature)


def run(function: Function, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """`function` builds a graph; the result is lazy if an argument is, and else is computed."""
    if stays_lazy((arguments, options)):
        return function(*arguments, **options)
    return _eager(function).run(Arguments(arguments, options))


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    targets = options.pop("out", ())
    if ufunc is np.matmul and method == "__call__" and not options and _suit_blas(inputs, targets):
        return blas.matmul(*inputs, *targets)
    if any(isinstance(each, np.ndarray) for each in targets) and not stays_lazy(inputs):
        # The result is asked for on the host, as in `ndarray += a`.
        return getattr(ufunc, method)(*map(_on_host, inputs), out=targets, **options)
    function = _for_ufunc(ufunc, method)
    inputs = tuple(map(_as_operand, inputs))
    if len(targets) > 1:
        raise unsupported(f"{ufunc.__name__} with out=")
    if not targets:
        return run(function, inputs, options)
    target = _checked_target(targets[0], ufunc.__name__)
    if method != "__call__" or ufunc is np.matmul or stays_lazy(inputs):
        return _store_result(target, run(function, inputs, options), ufunc.__name__)
    _in_place.run(Arguments((target, function, *[_apart(x, target) for x in inputs]), options))
    return target


def _suit_blas(inputs: tuple[Any, ...], targets: tuple[Any, ...]) -> bool:
    """A product by itself has nothing to fuse with, and BLAS needs no kernel and no copy."""
    a, b = inputs
    if type(a) is not DeviceArray or type(b) is not DeviceArray or is_tracing.get():
        return False
    try:
        shape, dtype = blas.product_shape(a.shape, b.shape), a.dtype
    except ArgumentError:
        return False
    for out in targets:
        if type(out) is not DeviceArray or out.shape != shape or out.dtype != dtype:
            return False
    # One long sum is a reduction, which spreads better over a GPU than a product of 1 by 1.
    return bool(shape) and b.dtype == dtype and blas.can_multiply(dtype, current())


def call_function(
    function: Function, types: Collection[type], arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    is_lazy = LazyArray in types
    if function not in FUNCTIONS:
        if is_lazy or is_tracing.get() or not hasattr(function, "__wrapped__"):
            raise unsupported(_name_of(function))
        return function.__wrapped__(*arguments, **options)  # NumPy's own, on snapshots
    options = dict(options)
    target = options.pop("out", None)
    if is_lazy or function in WITHOUT_KERNELS:
        result = _checked(function)(*arguments, **options)
    else:
        result = run(_checked(function), arguments, options)
    if target is None:
        return result
    return _store_result(_checked_target(target, function.__name__), result, function.__name__)


def store(target: DeviceArray, value: LazyArray) -> None:
    """`target[...] = value`. Stores are checked, so an integer's type must be sure to fit."""
    _checked_target(target, "a store")
    if kind_of(target.dtype) in "biu" and not np.can_cast(value.dtype, target.dtype):
        raise ArgumentError(
            f"cannot store into a DeviceArray: values of {value.dtype} may not fit {target.dtype}; "
            "cast them with astype"
        )
    _store_result(target, value, "a store")


def copy_into(target: DeviceArray, source: DeviceArray) -> None:
    """Arrays of one shape, with any strides and types."""
    with target.device:
        _in_place.run(Arguments((target, _cast, _apart(source, target), target.dtype), {}))


def _cast(source: LazyArray, dtype: Any) -> LazyArray:
    return source.astype(dtype)


def _store_result(target: DeviceArray, result: Any, where: str) -> DeviceArray:
    if isinstance(result, LazyArray):
        inputs = [node.operation for node in nodes_of([result._node])]
        origins = [each.origin for each in inputs if isinstance(each, Input)]
        if not any(isinstance(x, DeviceArray) and may_overlap(x, target) for x in origins):
            place = lazy(target)
            compile_graph([fitted(result, place, where)._node], target=place._node).run()
            return target
        result = compute(result)
    _in_place.run(Arguments((target, lazy, result), {}))
    return target


def _fitted_to(target: LazyArray, function: Function, /, *inputs: Any, **options: Any) -> LazyArray:
    result = function(*inputs, **options)
    if options.get("casting") == "unsafe":
        result = result.astype(target.dtype)
    return fitted(result, target, "an operation in place")


_in_place = PlanCache(_fitted_to, writes_first=True)


def _checked_target(target: Any, where: str) -> DeviceArray:
    if not isinstance(target, DeviceArray):
        raise UntraceableError(f"{where}: out= must be a DeviceArray, got {describe(target)}")
    if is_tracing.get():
        raise UntraceableError(f"{where}: a fused function cannot write to an array; return one")
    return target


def _apart(operand: Any, target: DeviceArray) -> Any:
    """As in NumPy, the result is as if all operands were read before anything is written."""
    clashes = isinstance(operand, DeviceArray) and may_overlap(operand, target)
    return (
        run(lazy, (operand,), {})
        if clashes and identity_of(operand) != identity_of(target)
        else operand
    )


def _on_host(value: Any) -> Any:
    return value.numpy() if isinstance(value, DeviceArray) else value


def _as_operand(value: Any) -> Any:
    """A list becomes one array, and not an argument for each of its numbers."""
    is_data = isinstance(value, (list, tuple, range)) and not stays_lazy(value)
    return array(value) if is_data else value


@cache
def _for_ufunc(ufunc: np.ufunc, method: str) -> Function:
    name = f"np.{ufunc.__name__}" + f".{method}" * (method != "__call__")
    if method == "__call__":
        return _checking(name, matmul if ufunc is np.matmul else partial(apply_ufunc, ufunc))
    if method == "reduce":
        return _checking(name, partial(reduce, ufunc, axis=0))
    if method == "outer":
        return _checking(name, partial(_outer, ufunc))
    raise unsupported(name)


def _outer(ufunc: np.ufunc, a: Any, b: Any, /) -> Any:
    a, b = lazy(a), lazy(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


@cache
def _checked(function: Function) -> Function:
    return _checking(_name_of(function), FUNCTIONS[function])


def _name_of(function: Function) -> str:
    return f"{function.__module__}.{function.__name__}".replace("numpy.", "np.", 1)


def _checking(name: str, implementation: Function) -> Callable[..., Any]:
    """NumPy has accepted the arguments, so any that do not fit are ones that are not supported."""

    def function(*arguments: Any, **options: Any) -> Any:
        try:
            return implementation(*arguments, **options)
        except TypeError:
            try:
                _signature(implementation).bind(*arguments, **options)
            except TypeError as error:
                raise unsupported(f"{name} with these arguments ({error})") from None
            raise

    return function
