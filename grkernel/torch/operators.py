"""`op`: a custom op or a fused function as a PyTorch operator.

A schema needs the arguments' types, which only a call shows. So the operator that users get takes
anything, and decomposes into an opaque one for each list of types.
"""

from __future__ import annotations

import inspect
import re
import uuid
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function, forward_ad
from torch.utils._pytree import tree_map

from grkernel.entry_points import entry_point
from grkernel.errors import ArgumentError, UnsupportedError
from grkernel.fusion.custom import CustomOperation, custom_op
from grkernel.fusion.fused import FusedFunction
from grkernel.nidl.types import Pointer, Scalar
from grkernel.runtime.kernels.kernel import Kernel
from grkernel.torch import tensors
from grkernel.wording import count, describe

Rule = Callable[..., Any]

# The first that fits.
_SCHEMA_TYPES = {
    "Tensor": (Tensor,),
    "bool": (bool, torch.SymBool),
    "SymInt": (int, torch.SymInt),
    "float": (float, torch.SymFloat),
    "Scalar?": (complex, type(None)),
    "str": (str,),
}

_libraries: dict[str, torch.library.Library] = {}  # An operator lasts as long as its library.


@entry_point
def op(
    custom: FusedFunction,
    backward: Rule | None = None,
    *,
    outputs: Rule | None = None,
    autocast: torch.dtype | None = None,
    name: str | None = None,
) -> Any:
    """Register what `custom_op`, `elementwise` or `fuse` has made with `torch.library`.

    - `backward(grad, *inputs)` gives a gradient or None for each tensor among the inputs. With
      several outputs, `grad` is a tuple. It may launch kernels, but for a second derivative it must
      be made of PyTorch's operations and other `op`s.
    - `outputs` is a rule as for `custom_op`. Only a fused function that cannot run on lazy arrays
      needs it. A shape that needs plain sizes is compiled for each size.
    - `autocast` is the type that floats are cast to under `torch.autocast`; by default that of a
      kernel's pointers, if they agree.
    - `name` is "namespace::name" in `torch.ops`; by default a new one in each run.

    The operator takes tensors, numbers, strings, None and tuples of integers, and runs on the
    tensors' device. A kernel that may write an input is refused. Inputs are not copied, except a
    strided one for a custom op, and results are contiguous.
    """
    if not isinstance(custom, FusedFunction):
        fix = "; wrap it with grkernel.custom_op" * isinstance(custom, Kernel)
        raise ArgumentError(
            f"op: expected a result of custom_op, elementwise or fuse, got {describe(custom)}{fix}"
        )
    for label, rule in (("backward", backward), ("outputs", outputs)):
        if not (rule is None or callable(rule)):
            raise ArgumentError(f"op: {label} must be a function, got {describe(rule)}")
    if not (autocast is None or getattr(autocast, "is_floating_point", None) is True):
        raise ArgumentError(f"op: autocast must be a float dtype, got {describe(autocast)}")
    if name is None:  # torch.compile's disk cache must not take it for an earlier run's.
        stem = re.sub(r"\W|^\d", "", getattr(custom, "__name__", "op"), flags=re.ASCII)
        name = f"grkernel::{stem}_{uuid.uuid4().hex[:8]}"
    if not (isinstance(name, str) and re.fullmatch(r"(?!\d)\w+::(?!\d)\w+", name, re.ASCII)):
        raise ArgumentError(f"op: the name must be like 'namespace::name', got {describe(name)}")
    if name in _libraries:
        raise ArgumentError(f"op: there is an operator called {name} already")
    return _Operator(name, custom, backward, outputs, autocast).registered()


class _Operator:
    def __init__(
        self,
        name: str,
        custom: FusedFunction,
        backward: Rule | None,
        outputs: Rule | None,
        autocast: torch.dtype | None,
    ) -> None:
        self._name, self._custom, self._backward = name, custom, backward
        self._outputs, self._autocast = outputs, autocast
        self._rule: Rule = custom  # for the results' shapes
        if isinstance(custom, CustomOperation) and custom.recipe[0] is custom_op:
            kernel, self._rule, _ = custom.recipe[1]
            self._autocast = autocast or _float_type_of(kernel)
        self._signature = inspect.signature(custom)
        self._opaque = cache(self._define)

    def registered(self) -> Any:
        namespace, _, name = self._name.partition("::")
        library = _libraries[self._name] = torch.library.Library(namespace, "FRAGMENT")
        library.define(f"{name}(...) -> ...")
        library.impl(name, self._decomposed, "CompositeImplicitAutograd")
        packet = getattr(getattr(torch.ops, namespace), name)
        packet._op = packet.default._op = self._decomposed  # The dispatcher takes no varargs.
        return packet.default

    def _decomposed(self, /, *given: Any, **named: Any) -> Any:
        bound = self._signature.bind(*given, **named)
        bound.apply_defaults()
        if bound.kwargs:
            raise ArgumentError(f"{self._name}: the function must have no keyword-only parameters")
        arguments = [x.item() if isinstance(x, np.generic) else x for x in bound.args]
        types = tuple(map(self._schema_type, arguments))
        devices = sorted({str(each.device) for each in arguments if isinstance(each, Tensor)})
        if len(devices) != 1:
            got = f"tensors on {' and '.join(devices)}" if devices else "no tensor"
            raise ArgumentError(f"{self._name}: expected tensors on one device, got {got}")
        results = self._opaque(types)(*map(self._cast, arguments))
        return results[0] if len(results) == 1 else tuple(results)

    def _schema_type(self, value: Any) -> str:
        if isinstance(value, (list, tuple)) and {*map(self._schema_type, value)} <= {"SymInt"}:
            return "SymInt[]"
        for name, kinds in _SCHEMA_TYPES.items():
            if isinstance(value, kinds):
                return name
        raise ArgumentError(
            f"{self._name}: expected a tensor, a number, a string, None or a tuple of integers, "
            f"got {describe(value)}"
        )

    def _cast(self, value: Any) -> Any:
        """As autocast does, this leaves doubles alone."""
        if (
            self._autocast
            and isinstance(value, Tensor)
            and value.is_floating_point()
            and value.dtype != torch.float64
            and torch.is_autocast_enabled(value.device.type)
        ):
            return value.to(self._autocast)
        return value

    def _define(self, types: tuple[str, ...]) -> Any:
        name = f"{self._name}_{'_'.join(re.sub(r'[^A-Za-z]', '_', each) for each in types)}"
        parameters = ", ".join(f"{kind} a{at}" for at, kind in enumerate(types))
        define = partial(torch.library.custom_op, mutates_args=(), tags=torch.Tag.cudagraph_unsafe)
        forward = define(name, self._run, schema=f"({parameters}) -> Tensor[]")
        forward.register_fake(self._fake)
        forward.register_vmap(partial(_one_by_one, forward))
        # It is opaque too, so it may launch kernels under torch.compile.
        schema = f"(Tensor[] grads, int[] wanted, {parameters}) -> Tensor[]"
        backward = define(f"{name}_backward", self._own_gradients, schema=schema)
        backward.register_fake(
            lambda _, wanted, *inputs: [inputs[at].new_empty(inputs[at].shape) for at in wanted]
        )

        backward.register_vmap(partial(_one_by_one, backward))

        def save(ctx: Any, inputs: Sequence[Any], output: object) -> None:
            ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in inputs))
            ctx.others = [None if isinstance(x, Tensor) else x for x in inputs]

        def differentiate(ctx: Any, grads: list[Tensor]) -> tuple[Tensor | None, ...]:
            if self._backward is None:
                raise UnsupportedError(f"{self._name} has no gradient; give op a backward")
            pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
            inputs = [other if saved is None else saved for saved, other in pairs]
            wanted = [at for at, is_needed in enumerate(ctx.needs_input_grad) if is_needed is True]
            # For a second derivative, autograd must see the rule's own operations.
            compute = self._gradients if torch.is_grad_enabled() else backward
            found = dict(zip(wanted, compute(grads, wanted, *inputs), strict=True))
            return tuple(map(found.get, range(len(inputs))))

        def refuse_tangents(*_: object) -> None:
            raise UnsupportedError(f"{self._name} has no derivative in forward mode")

        rules: dict[str, Rule] = {
            "forward": lambda *inputs: tuple(forward(*inputs)),
            "setup_context": save,
            "backward": lambda ctx, *grads: differentiate(ctx, list(grads)),
            "jvp": refuse_tangents,
        }
        members = {key: staticmethod(rule) for key, rule in rules.items()}
        function: Any = type("Operator", (Function,), {**members, "generate_vmap_rule": True})
        forward.register_autograd(differentiate, setup_context=save)
        # A registered formula does not work under torch.func, and drops a tangent unnoticed.
        return lambda *inputs: (function.apply if _is_transformed() else forward)(*inputs)

    def _run(self, *inputs: Any) -> list[Tensor]:
        results = tensors.unshared(tensors.call(self._custom, inputs), inputs)
        if self._outputs is not None:
            found = [(tuple(each.shape), each.dtype) for each in results]
            if found != (promised := tensors.described(self._outputs, inputs)):
                raise ArgumentError(f"{self._name}: outputs says {promised}, but it gave {found}")
        return results

    def _fake(self, *inputs: Any) -> list[Tensor]:
        like = next(each for each in inputs if isinstance(each, Tensor))
        kinds = tensors.described(self._outputs or self._rule, inputs)
        return [like.new_empty(shape, dtype=dtype) for shape, dtype in kinds]

    def _own_gradients(self, grads: list[Tensor], wanted: list[int], *inputs: Any) -> list[Tensor]:
        return tensors.unshared(self._gradients(grads, wanted, *inputs), [*grads, *inputs])

    def _gradients(self, grads: list[Tensor], wanted: list[int], *inputs: Any) -> list[Tensor]:
        assert self._backward is not None
        grads = [each.contiguous() for each in grads]  # That of a sum is a broadcast.
        given = grads[0] if len(grads) == 1 else tuple(grads)
        found = tensors.call(self._backward, (given, *inputs))
        places = [at for at, x in enumerate(inputs) if isinstance(x, Tensor)]
        if len(found) not in (len(places), len(inputs)):
            raise ArgumentError(
                f"{self._name}: backward gave {count(len(found), 'gradient')}, for "
                f"{count(len(places), 'tensor')}; give None for one that has no gradient"
            )
        by_place = dict(zip(places, found, strict=True)) if len(found) == len(places) else found
        return [self._fitted(by_place[at], inputs[at]) for at in wanted]

    def _fitted(self, gradient: Tensor | None, tensor: Tensor) -> Tensor:
        """It is summed over the axes along which its input was broadcast."""
        if gradient is None:
            return torch.zeros_like(tensor)
        return gradient.sum_to_size(tensor.shape).to(tensor.dtype)


def _is_transformed() -> bool:
    return bool(forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active())


def _one_by_one(operator: Rule, batch: Any, axes: Any, *inputs: Any) -> tuple[Any, list[int]]:
    """The rule for `torch.vmap`. Nothing says how a kernel would treat one more axis."""

    def select(at: int, value: Any, axis: int | None) -> Any:
        return value if axis is None else value.select(axis, at)

    if not batch.batch_size:
        raise UnsupportedError("op: vmap needs a batch that is not empty")
    rows = (tree_map(partial(select, at), inputs, axes) for at in range(batch.batch_size))
    results = [torch.stack(each) for each in zip(*(operator(*row) for row in rows), strict=True)]
    return results, [0] * len(results)


def _float_type_of(kernel: Kernel) -> torch.dtype | None:
    """The one that all its pointers to floats have, if they agree. Nothing is cast to 8 bits."""
    parameters = kernel.signature.parameters if kernel.signature else ()
    names = {
        pointee.dtype_name
        for each in parameters
        if isinstance(each.type, Pointer)
        and isinstance(pointee := each.type.pointee, Scalar)
        and pointee.kind == "float"
        and pointee.size > 1
    }
    return getattr(torch, names.pop()) if len(names) == 1 else None
