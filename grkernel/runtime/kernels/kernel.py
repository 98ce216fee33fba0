"""`Kernel` and `Module`: what building and binding return. Each leads to the other."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from grkernel.data.conversion import naming
from grkernel.data.elements import DType, element_type
from grkernel.entry_points import entry_point, graph_break
from grkernel.errors import ArgumentError, GrKernelError, SignatureError
from grkernel.hal.kernels import Function
from grkernel.memory.allocation import checked_shape, dense_layout
from grkernel.memory.region import Region
from grkernel.nidl.signature import Signature
from grkernel.pickling import reduced
from grkernel.runtime.arrays.array import DeviceArray, array_of
from grkernel.runtime.files import write_whole
from grkernel.runtime.kernels.definition import KernelDefinition
from grkernel.runtime.kernels.documentation import PerKernel, help_text, kernel_html, module_html
from grkernel.runtime.kernels.naming import read_name
from grkernel.runtime.kernels.variables import Variables
from grkernel.runtime.launches.configurable import Configurable, Dimensions
from grkernel.runtime.launches.configuration import configure, read_configuration
from grkernel.runtime.launches.pointers import check_variable_type
from grkernel.runtime.placement import current
from grkernel.tracebacks import hide_own_frames
from grkernel.wording import describe

if TYPE_CHECKING:
    from grkernel.compiler.unit import Unit


class Kernel(Configurable):
    __doc__ = PerKernel(  # type: ignore[assignment, unused-ignore]
        help_text, "`kernel(grid, block)(arguments)` launches it on the current device."
    )
    __slots__ = ()
    __module__ = "grkernel"

    def __init__(self, definition: object = None, *_: object, **__: object) -> None:
        if not isinstance(definition, KernelDefinition):
            raise ArgumentError("a Kernel is not made directly; use buildkernel or bindkernel")
        super().__init__(definition)

    @property
    def signature(self) -> Signature | None:
        """Its `str` is NIDL. None for a template whose arguments each launch decides."""
        return self._definition.signature

    @property
    def source(self) -> str:
        """The CUDA C++ that it was built from, without its headers. Empty for a binary."""
        image = self._definition.unit.image(current().target)
        return image.sources.get(image.origin, "")

    @property
    def ptx(self) -> str:
        """The PTX for the current device. Empty for machine code alone, and for a template."""
        return "" if self._definition.is_template else self._definition.entry(current()).image.ptx

    @property
    def module(self) -> Module:
        """The other kernels of its source or binary, and the variables that it shares with them."""
        return Module(self._definition.unit, self._definition.variables)

    @property
    def launchCount(self) -> int:
        return self._definition.launches

    @property
    def attributes(self) -> dict[str, int]:
        """What the kernel uses and allows on the current device, under CuPy's names."""
        function = self._function("attributes")
        return {
            "max_threads_per_block": function.max_threads_per_block,
            "shared_size_bytes": function.static_shared_bytes,
            "local_size_bytes": function.local_bytes,
            "num_regs": function.registers,
        }

    @entry_point
    def occupancy(self, block: Dimensions, shared_bytes: int = 0) -> int:
        """How many such blocks one multiprocessor of the current device holds at once."""
        function = self._function("occupancy")
        cluster = function.required_cluster or (1 if function.needs_cluster else None)
        request = read_configuration(self.name, cluster or 1, block, shared_bytes, False, cluster)
        configure(request, self.name, current(), function)
        return function.occupancy(math.prod(request.block), request.shared_bytes)

    def _function(self, what: str) -> Function:
        self._refuse_template(f"has {what}")
        return self._definition.loaded(current(), ()).function

    def _refuse_template(self, ability: str) -> None:
        if self._definition.is_template:
            raise SignatureError(
                f"{self.name} is a template, and only an instance {ability}; build it with its "
                f"arguments, as in '{self.name}<float>'"
            )

    @entry_point
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a cubin that `bindkernel` can bind on a GPU and on the CPU device.

        From the CPU device it is for the GPU that the device stands in for. Bound PTX is assembled,
        for its own target if that is newer.
        """
        definition = self._definition
        if not isinstance(path, (str, os.PathLike)):
            raise ArgumentError(f"{self.name}: save expected a path, got {describe(path)}")
        self._refuse_template("can be saved")
        target = current().target
        cubin = definition.unit.portable_cubin(definition.asked_name, definition.declared, target)
        write_whole(path, cubin)

    def __repr__(self) -> str:
        return f"<kernel {self.signature or f'template {self.name}'}>"

    def _repr_html_(self) -> str:
        return kernel_html(self._definition)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("kernel", self._definition)


class MissingKernelError(SignatureError, AttributeError):
    """`hasattr` and `getattr` with a default need an AttributeError."""


class Module:
    """`m.inc` and `m["aa::inc<int>"]` are its kernels, which share its variables.

    A kernel with the name of a method is `m["symbol"]`.
    """

    __slots__ = ("__weakref__", "_kernels", "_unit", "_variables")
    __module__ = "grkernel"

    def __init__(
        self, unit: Unit | None = None, variables: Variables | None = None, **_: object
    ) -> None:
        if unit is None or not isinstance(variables, Variables):
            raise ArgumentError("a Module is not made directly; use buildmodule or bindmodule")
        self._unit = unit
        self._variables = variables
        self._kernels: dict[str, Kernel] = {}

    @graph_break
    def __getitem__(self, name: str) -> Kernel:
        """A kernel by its C++ name, or by its signature."""
        kernel = self._kernels.get(name) if isinstance(name, str) else None
        if kernel is None:
            try:
                wanted = read_name("module[name]", name)
                definition = KernelDefinition(self._unit, self._variables, *wanted)
            except GrKernelError as error:
                hide_own_frames(error)
                raise
            kernel = self._kernels.setdefault(name, Kernel(definition))
        return kernel

    def __getattr__(self, name: str) -> Kernel:
        if name in Module.__slots__:
            raise AttributeError(name)
        if kernel := self._kernels.get(name):
            return kernel
        # Python and notebooks probe for such names, and none of them should start a compiler.
        if name.startswith("_") and name not in self:
            raise AttributeError(f"the module has no kernel {name!r}")
        try:
            return self[name]
        except SignatureError as error:
            raise MissingKernelError(f"{error}{self._hint_for_variable(name)}") from None

    def _hint_for_variable(self, name: str) -> str:
        try:
            self._unit.variable(current().target, name)
        except GrKernelError:
            return ""
        return f"\n{name} is a variable: use module.symbol({name!r}, dtype)"

    def __iter__(self) -> Iterator[str]:
        """The kernels' names."""
        self._unit.image(current().target)  # An unpickled one has not been built yet.
        return iter(self._unit.kernel_names())

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *filter(str.isidentifier, self)]

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    @entry_point
    def dtype(self, name: str) -> DType:
        """A C++ type, such as "Particle" or "Cell<double>", as the compiler lays it out.

        How the less usual fields are given in a dict or a tuple, and what they are in the dtype:

        - An array takes a list of its length, or for `char` also bytes. It is a subarray.
        - A pointer also takes an address. It is `uint64`. A vector is a record of x, y and so on.
        - An enum takes a whole number. It is an integer, signed or not as its enumerators need.
        - A bit field takes a number that fits. Those that share bytes are one unsigned field,
          "a|b".
        - A union takes one member, in a tuple the first, and a pointer in it only an address. Its
          fields overlap.
        - An empty class takes nothing, and is left out.
        - A vtable pointer, `__vptr`, takes nothing and is null: only a kernel can make such
          objects.
        - A base's member that another one hides is called "Base::name".
        - A class with a virtual base takes no dict or tuple, and its dtype lacks that base's
          members.

        Other records fit if each of the struct's fields has one of its type at its offset. Names
        and signedness may differ, unless a name belongs to another field, and a `V` field stands
        for any bytes. A single record is also converted by name, integers to integers and floats to
        floats.
        """
        from grkernel.data.struct_dtypes import dtype_of

        found = self._unit.named_type(current().target, name)
        return np.dtype((dtype_of(found.type), found.shape))

    @entry_point
    def symbol(self, name: str, dtype: Any = None, shape: Any = None) -> DeviceArray:
        """A `__device__` or `__constant__` variable, as an array that its kernels share.

        Without `shape` it is one-dimensional and covers the variable.

        `dtype` must fit the declared type as an array must fit a pointer to it, though plain
        numbers need not come in rows. That check costs the module one more compilation, which is
        cached. A `static` variable that a macro or a class's function defines has no known type,
        and is refused.
        """
        if not isinstance(name, str):
            raise ArgumentError(f"symbol: expected the variable's name, got {describe(name)}")
        where = f"symbol {name}"
        element, device = element_type(dtype, where), current()
        variable = self._unit.variable(device.target, name)
        with naming(where):
            check_variable_type(element, self._unit.element_type(device.target, variable))
        storage = self._variables.storage(variable, device)
        nbytes, itemsize = storage.memory.nbytes, element.dtype.itemsize
        if shape is None and nbytes % itemsize:
            raise ArgumentError(
                f"{where}: the variable has {nbytes} bytes, which is no whole number of "
                f"{element.name} ({itemsize} bytes each); give the type that it is declared with"
            )
        extents = (nbytes // itemsize,) if shape is None else checked_shape(shape, where)
        layout = dense_layout(element, extents, "C")
        if layout.nbytes > nbytes:
            raise ArgumentError(
                f"{where}: shape {extents} of {element.name} takes {layout.nbytes} bytes, and the "
                f"variable has {nbytes}; give the type and shape that it is declared with"
            )
        return array_of(Region(storage, element, layout, "C"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Module) and other._variables is self._variables

    def __hash__(self) -> int:
        return id(self._variables)

    def __repr__(self) -> str:
        return f"<module {self._unit.origin}: {', '.join(self) or 'no kernels'}>"

    def _repr_html_(self) -> str:
        definitions: dict[str, KernelDefinition | None] = dict.fromkeys(self)
        for name in definitions:
            with suppress(SignatureError):
                definitions[name] = self[name]._definition
        return module_html(self._unit.origin, definitions)

    def __copy__(self) -> Module:
        return self  # as for its kernels

    def __deepcopy__(self, memo: object) -> Module:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("module", self._unit, self._variables)


def mark_internal(module: Module) -> None:
    """Its kernels trust what grkernel passes them, so a graph's rebind by name leaves them out."""
    module._variables.is_internal = True
