"""The ways to get kernels. The compiler is imported when the first is used."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from grkernel.entry_points import entry_point
from grkernel.nidl.signature import Signature
from grkernel.runtime.kernels.definition import KernelDefinition
from grkernel.runtime.kernels.kernel import Kernel, Module
from grkernel.runtime.kernels.naming import read_name
from grkernel.runtime.kernels.siblings import join_siblings
from grkernel.runtime.kernels.variables import Variables
from grkernel.runtime.placement import current

if TYPE_CHECKING:
    from grkernel.compiler.unit import Unit

Path = str | os.PathLike[str]

_units_by_path: WeakValueDictionary[str, Unit] = WeakValueDictionary()
_variables_by_unit: WeakKeyDictionary[Unit, Variables] = WeakKeyDictionary()


@entry_point
def buildkernel(
    src: Path,
    name: str | None = None,
    parameters: str | None = None,
    *,
    options: Sequence[str] = (),
    defines: Mapping[str, Any] | None = None,
    include_dirs: Sequence[Path] = (),
    compiler: str | None = None,
) -> Kernel:
    """Compile CUDA C++, from a string or a `pathlib.Path`, and return one of its kernels.

    `name` is a C++ name such as "aa::inc<int>", or a signature; leave it out for the only kernel.
    A signature that is given is checked against the real one. `compiler` is "nvrtc" or "nvcc"; by
    default NVRTC builds, and nvcc builds what NVRTC cannot.

    Kernels from the same source and options share its variables while one of them lives, and beyond
    that for the last 8 such sources. Building the same kernel again starts a new set, as rerunning
    a script would, which siblings that have not run join once the old kernel is gone. If it is gone
    already and a sibling has run, the new kernel takes its place.
    """
    from grkernel.compiler.source import SourceUnit

    wanted = _wanted("buildkernel", name, parameters)
    unit = SourceUnit(src, options, defines, include_dirs, (), compiler)
    definition = KernelDefinition(unit, Variables(), *wanted)
    join_siblings(definition, unit.image(current().target))
    return Kernel(definition)


@entry_point
def buildmodule(
    src: Path,
    *,
    options: Sequence[str] = (),
    defines: Mapping[str, Any] | None = None,
    include_dirs: Sequence[Path] = (),
    name_expressions: Sequence[str] = (),
    compiler: str | None = None,
) -> Module:
    """Compile CUDA C++ once, for all its kernels and variables.

    `name_expressions` lists template instances to compile along with the rest.
    """
    from grkernel.compiler.source import SourceUnit

    unit = SourceUnit(src, options, defines, include_dirs, name_expressions, compiler)
    unit.image(current().target)  # Compiling now puts any error at this call.
    return Module(unit, Variables())


@entry_point
def bindkernel(
    file: Path | bytes, name: str | None = None, parameters: str | None = None
) -> Kernel:
    """Take a kernel from a cubin, PTX, fatbin or shared library, given as a path or as bytes.

    `name` is a name, a mangled symbol or a signature; leave it out for the only kernel.

    Kernels and modules from one path share its variables while any of them lives. A file that has
    changed is read again.
    """
    wanted = _wanted("bindkernel", name, parameters)
    return Kernel(KernelDefinition(*open_binary(file), *wanted))


@entry_point
def bindmodule(file: Path | bytes) -> Module:
    """All the kernels and variables of a binary, in any form that `bindkernel` takes."""
    return Module(*open_binary(file))


def open_binary(file: Path | bytes) -> tuple[Unit, Variables]:
    """Kernels from one file share its variables, as in grCUDA, while any of them lives."""
    from grkernel.compiler.binaries.binary import BinaryUnit

    unit: Unit = BinaryUnit(file)
    if not isinstance(file, (str, os.PathLike)) or "\n" in os.fsdecode(file):
        return unit, Variables()
    path = os.path.realpath(unit.origin)
    earlier = _units_by_path.setdefault(path, unit)
    if earlier is unit or earlier.digest() == unit.digest():
        unit = earlier
    _units_by_path[path] = unit
    return unit, _variables_by_unit.setdefault(unit, Variables())


def _wanted(where: str, name: object, parameters: object) -> tuple[str | None, Signature | None]:
    return (
        (None, None) if name is None and parameters is None else read_name(where, name, parameters)
    )
