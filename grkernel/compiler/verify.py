"""A kernel's signature, from what its binary reveals and what the user declared."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from grkernel.compiler.binaries.ptx import MAX_PARAMETER_BYTES, ParameterSlot
from grkernel.compiler.image import Entry, Image
from grkernel.compiler.preparing.text import counted
from grkernel.compiler.warn import warn
from grkernel.errors import CompileError, SignatureError, UnsupportedError
from grkernel.nidl.cxx import CLASSES, FUNCTION_POINTER, nidl_type
from grkernel.nidl.demangle import demangle
from grkernel.nidl.signature import Parameter, Signature
from grkernel.nidl.types import SCALARS, Pointer, Scalar, Struct, Type, Vector, is_float8, struct_in


class KernelInfo(NamedTuple):
    """A kernel in an image, with the parameter types and names that are known so far."""

    image: Image
    symbol: str
    name: str
    slots: tuple[ParameterSlot, ...]
    types: tuple[Type | None, ...]  # None where only the slot is known
    parameter_names: tuple[str | None, ...]

    def __str__(self) -> str:
        types = (_described(*pair) for pair in zip(self.types, self.slots, strict=True))
        pairs = zip(_names(self.parameter_names), types, strict=True)
        return f"{self.name}({', '.join(f'{name}: {text}' for name, text in pairs)})"

    @property
    def has_structs(self) -> bool:
        return any(map(struct_in, self.types))

    def with_types(self, types: tuple[Type | None, ...] | None) -> KernelInfo:
        if types is None or len(types) != len(self.slots):
            return self
        return self._replace(types=tuple(map(_laid_out, types, self.slots)))


def from_symbol(image: Image, symbol: str, slots: tuple[ParameterSlot, ...]) -> KernelInfo:
    name, parameters = demangle(symbol)
    unknown = (None,) * len(slots)
    found = KernelInfo(image, symbol, str(name), slots, unknown, unknown)
    return found if parameters is None else found.with_types(tuple(map(nidl_type, parameters)))


def _laid_out(type_: Type | None, slot: ParameterSlot) -> Type | None:
    if isinstance(type_, Struct):
        if slot.hint == "integer":  # PTX passes classes as arrays of bytes, so this is an enum
            return SCALARS.get(f"sint{slot.size * 8}")
        return Struct(type_.name, slot.size)
    return type_ if type_ is None or type_.size == slot.size else None


def _described(type_: Type | None, slot: ParameterSlot) -> str:
    if type_ is not None:
        return str(type_)
    if slot.hint == "integer" and slot.size == 8:
        return "<a pointer or an integer of 8 bytes>"
    kinds = {"pointer": "a pointer", "integer": "an integer", "float": "a float"}
    return f"<{kinds.get(slot.hint, 'a value')} of {slot.size} bytes>"


def _names(given: tuple[str | None, ...]) -> list[str]:
    names = []
    for index, name in enumerate(given):
        chosen = name or f"arg{index}"
        while chosen in names or (name is None and chosen in given):
            chosen += "_"
        names.append(chosen)
    return names


def to_entry(
    found: KernelInfo, declared: Signature | None, described: Sequence[Type | None]
) -> Entry:
    """`described` has the parameters' types as the debug information gives them, or nothing."""
    if symbol := found.image.refusals.get(found.symbol):
        name, reason = str(demangle(symbol).name), "no file is linked in to define it"
        if re.match(r"_*cuda[A-Z]", name):
            reason = (
                "kernels cannot launch kernels (dynamic parallelism) or call the CUDA runtime here"
            )
        raise UnsupportedError(
            f"kernel {found.name} cannot be built: it needs {name}, but {reason}"
        )
    mangled = demangle(found.symbol).parameters
    is_certain = mangled is not None and not any(node.contains("dependent") for node in mangled)
    if is_certain and len(mangled or ()) != len(found.slots):
        raise CompileError(
            f"{found.image.origin} is damaged: {found.name} has {len(found.slots)} parameters, "
            "which is not what its symbol says"
        )
    signature, notes = verified(found, declared)
    if found.slots and sum(found.slots[-1][:2]) > MAX_PARAMETER_BYTES:
        raise UnsupportedError(
            f"{found.name}: parameters may total {MAX_PARAMETER_BYTES} bytes; pass a pointer"
        )
    for note in notes:
        warn(f"{found.name}: {note}")
    offsets, sizes = tuple(s.offset for s in found.slots), tuple(s.size for s in found.slots)
    return Entry(found.image, found.symbol, signature, offsets, sizes, tuple(described))


def verified(found: KernelInfo, declared: Signature | None) -> tuple[Signature, list[str]]:
    """The signature to launch with, and the warnings that the declared one deserves."""
    if declared is None:
        known = [type_ for type_ in found.types if type_ is not None]
        if len(known) < len(found.slots):
            raise SignatureError(
                f"{found.image.origin} does not tell the parameter types of {found.name}, only "
                f"this: {found}. Give its signature, in the form "
                f"'{found.name}(a: inout pointer float, n: sint32)'"
            )
        parameters = map(Parameter, _names(found.parameter_names), known)
        return Signature(found.name, tuple(parameters)), []
    if len(declared.parameters) != len(found.slots):
        real_count = counted(len(found.slots), "parameter")
        counts = f"{real_count}, but the signature has {len(declared.parameters)}"
        raise _mismatch(found, declared, f"it has {counts}")
    given = [
        real if parameter.name.rstrip("_") == f"arg{index}" else parameter.name
        for index, (parameter, real) in enumerate(
            zip(declared.parameters, found.parameter_names, strict=True)
        )
    ]
    merged, notes = [], []
    for index, name in enumerate(_names(tuple(given))):
        said, real, slot = declared.parameters[index].type, found.types[index], found.slots[index]
        type_ = _against_slot(said, slot) if real is None else _against_type(said, real, slot)
        if type_ is None:
            problem = f"{name!r} is declared as {said}, but it is {_described(real, slot)}"
            raise _mismatch(found, declared, f"parameter {index + 1} {problem}")
        if _is_integer(said) and said.size != type_.size:
            notes.append(f"parameter {name!r} is declared as {said} but is {type_}, which is used")
        merged.append(Parameter(name, type_))
    return Signature(found.name, tuple(merged)), notes


def _mismatch(found: KernelInfo, declared: Signature, problem: str) -> SignatureError:
    fix = "Correct the signature" + ("" if None in found.types else ", or give only the name")
    return SignatureError(
        f"the signature does not fit {found.name}: {problem}\n"
        f"  declared: {declared}\n  real:     {found}\n{fix}"
    )


def _is_integer(type_: Type | None) -> bool:
    return isinstance(type_, Scalar) and type_.kind in ("bool", "signed", "unsigned")


def _against_type(said: Type, real: Type, slot: ParameterSlot) -> Type | None:
    if isinstance(said, Pointer) and isinstance(real, Pointer):
        if not pointee_fits(said.pointee, real.pointee):
            return None
        # Only C++ can promise that a kernel does not write.
        direction = (
            said.direction if "in" not in (said.direction, real.direction) else real.direction
        )
        keeps_declared = real.pointee is None or _is_complex_for(said.pointee, real.pointee)
        if isinstance(real.pointee, Struct) and real.pointee.size is None and said.pointee:
            return Pointer(Struct(real.pointee.name, said.pointee.size), direction)
        return Pointer(said.pointee if keeps_declared else real.pointee, direction)
    if _is_integer(said) and _is_integer(real):
        return real
    if real is FUNCTION_POINTER and isinstance(said, Pointer) and said.pointee is None:
        return real
    if _is_integer(said) and isinstance(real, Struct) and slot.hint == "unknown":
        return said if said.size == slot.size else None  # machine code does not tell an enum apart
    if _is_complex_for(said, real):
        return said
    return real if _same_value(said, real) else None


def _against_slot(said: Type, slot: ParameterSlot) -> Type | None:
    if isinstance(said, Struct):
        fits = said.size in (None, slot.size) and slot.hint in ("aggregate", "unknown")
        return Struct(said.name, slot.size) if fits else None
    if isinstance(said, Scalar) and _is_integer(said):
        if slot.hint not in ("integer", "unknown"):
            return None
        prefix = "sint" if said.kind == "signed" else "uint"
        return said if said.size == slot.size else SCALARS.get(f"{prefix}{slot.size * 8}")
    if isinstance(said, Pointer):
        hints: tuple[str, ...] = ("pointer", "integer")
        if said.pointee is None and said.direction == "in":
            said = Pointer(None)  # grCUDA's programs write through their `const pointer`
    elif said.name in ("float", "double"):
        hints = ("float",)
    else:  # half and the rest are classes in CUDA C++, but not for every producer of PTX
        hints = ("aggregate", "float") if isinstance(said, Scalar) else ("aggregate",)
    return said if said.size == slot.size and slot.hint in (*hints, "unknown") else None


def pointee_fits(said: Type | None, real: Type | None) -> bool:
    if said is None or real is None:
        return True
    if real is FUNCTION_POINTER and isinstance(said, Pointer):
        return said.pointee is None
    if isinstance(said, Pointer) and isinstance(real, Pointer):
        return pointee_fits(said.pointee, real.pointee)
    if isinstance(real, Vector) and _same_value(said, real.element):
        return True
    return _is_complex_for(said, real) or _same_value(said, real)


def _is_complex_for(said: Type | None, real: Type | None) -> bool:
    """cuComplex and cuDoubleComplex are other names of float2 and double2."""
    return (str(said), str(real)) in (("complex64", "float2"), ("complex128", "double2"))


def _same_value(said: Type, real: Type) -> bool:
    """Whether the two have the same bits, signedness and spelling aside."""
    if isinstance(said, Struct) and is_float8(real):  # as older signatures have these classes
        return CLASSES.get(said.name.removeprefix("::")) == real and said.size in (None, real.size)
    if isinstance(said, Struct) and isinstance(real, Struct):
        sizes_agree = None in (said.size, real.size) or said.size == real.size
        short, full = ("::" + name.replace(" ", "") for name in (said.name, real.name))
        return sizes_agree and full.endswith(short)
    if isinstance(said, Vector) and isinstance(real, Vector):
        return said.count == real.count and _same_value(said.element, real.element)
    return said == real or (_is_integer(said) and _is_integer(real) and said.size == real.size)
