"""What a kernel and its launchers share: where its code comes from, and where it is loaded."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from grkernel import activity
from grkernel.compiler.image import Entry
from grkernel.data.conversion import Misfit
from grkernel.data.elements import Element, element_or_none, kernel_type
from grkernel.errors import ArgumentError
from grkernel.hal.device import Device
from grkernel.nidl.signature import Signature
from grkernel.nidl.types import Pointer, Type
from grkernel.pickling import reduced
from grkernel.runtime.arrays.array import DeviceArray, region_of
from grkernel.runtime.interop.foreign import imported
from grkernel.runtime.kernels.variables import Variables, VariablesInUse
from grkernel.runtime.launches.arguments import ArgumentChecker
from grkernel.runtime.launches.pointers import Strided
from grkernel.runtime.placement import current

if TYPE_CHECKING:
    from grkernel.compiler.unit import Unit

# What an argument tells template deduction: whether it is an array, and its element type.
_TypeHint = tuple[bool, Element] | None


class LoadedKernel:
    """One kernel, or one instance of a template, on one device."""

    def __init__(self, entry: Entry, device: Device, variables: Variables) -> None:
        self.entry, self.name, self.device = entry, entry.signature.name, device
        with activity.span("compile", self.name, device.name, "load"):
            image = variables.load(entry.image, device)
            self.function = image.module.function(entry)
        variables.admit(entry, image)
        self.checker = ArgumentChecker(entry, device, self.function.is_on_hopper)
        self.variables: tuple[VariablesInUse, ...] = ()  # of its module, if that has any
        if entry.image.variables:
            self.variables = (VariablesInUse(variables, image, entry.effects.escaping_variables),)


class KernelDefinition:
    """Refers to no kernel and no launcher, so that dropping those frees the module at once."""

    __slots__ = (
        "__weakref__",
        "_entries",
        "_loaded",
        "asked_name",
        "declared",
        "is_template",
        "launches",
        "name",
        "signature",
        "unit",
        "variables",
    )

    def __init__(
        self, unit: Unit, variables: Variables, name: str | None, declared: Signature | None
    ) -> None:
        self._attach(unit, variables, name, declared)
        # Compiling now puts any error at the line that builds the kernel.
        if name is None:
            unit.image(current().target)  # Its kernels are then those that this device has.
        self.is_template = declared is None and unit.is_template(name)
        self.signature = None if self.is_template else self.entry(current()).signature
        if self.signature is not None:
            self.name = self.signature.name
        else:
            unit.image(current().target)
            self.name = name or unit.kernel_names()[0].partition("<")[0]

    def _attach(
        self, unit: Unit, variables: Variables, name: str | None, declared: Signature | None
    ) -> None:
        self.unit = unit
        self.asked_name = name
        self.declared = declared
        self.launches = 0
        self.variables = variables
        self._entries: dict[str, Entry] = {}
        self._loaded: dict[object, LoadedKernel] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        origin = (self.unit, self.variables, self.asked_name, self.declared)
        return reduced("definition", *origin, self.name, self.signature)

    @property
    def is_loaded(self) -> bool:
        return bool(self._loaded)

    def entry(self, device: Device) -> Entry:
        target = device.target
        if target not in self._entries:
            self._entries[target] = self.unit.entry(target, self.asked_name, self.declared)
        return self._entries[target]

    def loaded(self, device: Device, arguments: tuple[Any, ...]) -> LoadedKernel:
        hints = tuple(map(self._hint, arguments)) if self.is_template else ()
        kernel = self._loaded.get((device, hints))
        if kernel is None:
            if self.is_template:
                entry = self.unit.instantiate(device.target, self.name, [*map(_type, hints)])
            else:
                entry = self.entry(device)
            kernel = LoadedKernel(entry, device, self.variables)
            kernel = self._loaded.setdefault((device, hints), kernel)
        return kernel

    def _hint(self, argument: Any) -> _TypeHint:
        if isinstance(argument, Strided):
            argument = argument.array
        if isinstance(argument, DeviceArray):
            return True, region_of(argument).element
        is_numpy = isinstance(argument, (np.ndarray, np.generic))
        try:
            typed = argument if is_numpy else imported(argument)
        except Misfit as misfit:
            raise ArgumentError(f"{self.name}: {misfit}") from misfit.__cause__
        element = None if typed is None else element_or_none(typed.dtype)
        return element and (not isinstance(argument, np.generic), element)


def restored(
    unit: Unit,
    variables: Variables,
    asked_name: str | None,
    declared: Signature | None,
    name: str,
    signature: Signature | None,
) -> KernelDefinition:
    """It compiles at first use: a scheduler that only passes it on must start no device."""
    definition = object.__new__(KernelDefinition)
    definition._attach(unit, variables, asked_name, declared)
    definition.name, definition.signature = name, signature
    definition.is_template = signature is None
    return definition


def _type(hint: _TypeHint) -> Type | None:
    if hint is None:
        return None
    is_array, element = hint
    return Pointer(kernel_type(element)) if is_array else kernel_type(element)
