"""Has the compiler deduce a kernel template's arguments from the types in a launch.

C++ deduces in a call, but a name expression must be an address. So a constexpr function with the
template's own parameter declarations is called instead, and returns the instance's address.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

from grkernel.compiler.preparing.outline import DeclaredKernel, WrittenParameter
from grkernel.compiler.probes import PREFIX
from grkernel.nidl.cxx import cxx_type
from grkernel.nidl.types import Pointer, Scalar, Struct, Type

_HEADERS = {
    "__half": "cuda_fp16.h",
    "__nv_bfloat16": "cuda_bf16.h",
    "__nv_fp8": "cuda_fp8.h",
    "::cuda::std::complex": "cuda/std/complex",
}


def argument_count(name: str) -> int:
    """How many template arguments a name such as `f<int, pair<A, B>>` gives."""
    arguments = name.partition("<")[2][:-1].strip()
    count, angles, brackets = int(bool(arguments)), 0, 0
    for character in arguments.replace("<<", ""):
        brackets += (character in "([") - (character in ")]")
        angles += 0 if brackets else (character == "<") - (character == ">")
        count += character == "," and not brackets and angles <= 0
    return count


def lacks_arguments(kernel: DeclaredKernel, name: str) -> bool:
    rest = kernel.template[argument_count(name) :]
    return "<" not in name or any(not item.default and not item.is_pack for item in rest)


def undeducible(kernel: DeclaredKernel, name: str) -> list[str]:
    """The template's parameters that `name` leaves open and no function parameter mentions."""
    mentioned = {word for parameter in kernel.parameters for word in parameter.words}
    rest = (item for item in kernel.template[argument_count(name) :] if not item.is_pack)
    return [i.name for i in rest if i.name and not i.default and i.name not in mentioned]


def takes(kernel: DeclaredKernel, count: int) -> bool:
    fixed = sum(not parameter.is_pack for parameter in kernel.parameters)
    return count == fixed or (count > fixed and fixed < len(kernel.parameters))


def deductions(
    kernel: DeclaredKernel, name: str, arguments: Sequence[Type | None], has_thrust: bool
) -> Iterator[tuple[str, str]]:
    """Name expressions, each with the C++ that it needs, in the order to try them."""
    explicit = "".join(name.partition("<")[1:])
    open_names = {item.name for item in kernel.template[argument_count(name) :]}
    groups = _grouped(kernel.parameters, arguments)
    tried = set()
    # Each try is a compilation, so the likelier `complex` comes first.
    libraries = ["::cuda::std::", *["::thrust::"] * has_thrust]
    if any("complex" in each.words and "std" not in each.words for each in kernel.parameters):
        libraries.reverse()
    # Arrays take precedence over scalars: `f(floats, np.float64(2))` is `f<float>`.
    for with_scalars in (True, False):
        for long, library in product(("long long", "long"), libraries):
            used = [
                (parameter, [_spelling(type_, long, library) for type_ in types])
                for parameter, types in groups
                if not open_names.isdisjoint(parameter.words)
                and _decides(parameter, types, with_scalars)
            ]
            spellings = [spelling for _, group in used for spelling in group]
            call = ", ".join(f"{PREFIX}_value<{spelling}>" for spelling in spellings)
            function = "::".join(filter(None, (*kernel.scope, f"{PREFIX}_deduce")))
            attempt = (
                f"{function}{explicit}({call})",
                _twin(kernel, [p for p, _ in used], spellings),
            )
            if attempt not in tried:
                tried.add(attempt)
                yield attempt


def _grouped(
    parameters: Sequence[WrittenParameter], arguments: Sequence[Type | None]
) -> list[tuple[WrittenParameter, Sequence[Type | None]]]:
    return [
        (parameter, arguments[index:] if parameter.is_pack else arguments[index : index + 1])
        for index, parameter in enumerate(parameters)
    ]


def _decides(parameter: WrittenParameter, types: Sequence[Type | None], with_scalars: bool) -> bool:
    if parameter.is_pack:
        return True  # leaving it out would deduce an empty pack; an untyped member fails instead
    return _is_definite(types[0]) and (with_scalars or isinstance(types[0], Pointer))


def _is_definite(type_: Type | None) -> bool:
    if isinstance(type_, Pointer):
        return _is_definite(type_.pointee)
    return type_ is not None and not isinstance(type_, Struct)


def _spelling(type_: Type | None, long: str, library: str) -> str:
    """The C++ type. It has several 64-bit integers and complex types where NumPy has one."""
    if not _is_definite(type_):
        return "void"
    if isinstance(type_, Pointer):
        return f"{_spelling(type_.pointee, long, library)}*"
    if isinstance(type_, Scalar) and type_.name in ("sint64", "uint64"):
        return long if type_.kind == "signed" else f"unsigned {long}"
    return str(cxx_type(type_)).replace("std::", library)


def _twin(kernel: DeclaredKernel, parameters: list[WrittenParameter], spellings: list[str]) -> str:
    template, passed = [], []
    for item in kernel.template:
        template.append(" = ".join(map(as_text, filter(None, (item.words, item.default)))))
        if item.name:
            passed.append(item.name + "..." * item.is_pack)
    # The cast chooses among templates that share the name.
    address = f"(void (*)({_listed(kernel.parameters)}))&{kernel.identifier}<{', '.join(passed)}>"
    headers = [
        path for start, path in _HEADERS.items() if any(s.startswith(start) for s in spellings)
    ]
    return "\n".join(
        (
            *(f"#include <{header}>" for header in headers),
            f"template <class _T> constexpr _T {PREFIX}_value{{}};",
            *(f"namespace {name} {{" for name in kernel.scope),
            f"template <{', '.join(template)}>",
            f"__device__ constexpr auto {PREFIX}_deduce({_listed(parameters)})",
            f"{{ return {address}; }}",
            "}" * len(kernel.scope),
        )
    )


def _listed(parameters: Sequence[WrittenParameter]) -> str:
    texts = (as_text([w for w in item.words if w != "__grid_constant__"]) for item in parameters)
    return ", ".join(texts)


def as_text(words: Sequence[str]) -> str:
    """Tokens as text again. Operators were cut into characters, so only words get spaces."""
    pieces = []
    for before, word in zip(("", *words), words, strict=False):
        both_words = all(c.isalnum() or c in "_$" for c in (before[-1:] or " ", word[0]))
        pieces.append(f" {word}" if both_words else word)
    return "".join(pieces)
