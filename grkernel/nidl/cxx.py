"""C++ types and names as trees, and how they correspond to NIDL types."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from grkernel.nidl.types import FLOAT8, SCALARS, VECTORS, Pointer, Scalar, Struct, Type, Vector

Kind = Literal[
    "builtin",  # text: its spelling
    "name",  # text: an identifier; children: its scope, if any
    "template",  # children: the template's name, then its arguments
    "qualified",  # text: "const", "volatile" or both; children: the type
    "pointer",  # text: "*", "&" or "&&"; children: the pointee
    "array",  # text: the extent; children: the element
    "function",  # children: the result, then the parameters
    "value",  # text: a constant's spelling
    "pack",  # children: the arguments
    "parameter",  # a use of a template's parameter; children: its argument
    "dependent",  # something that only the compiler can evaluate
]

# (Itanium code, C++ spelling, NIDL name)
BUILTINS = (
    ("v", "void", None),
    ("b", "bool", "bool"),
    ("c", "char", "char"),
    ("a", "signed char", "sint8"),
    ("h", "unsigned char", "uint8"),
    ("Du", "char8_t", "char8"),
    ("s", "short", "sint16"),
    ("t", "unsigned short", "uint16"),
    ("Ds", "char16_t", "char16"),
    ("i", "int", "sint32"),
    ("j", "unsigned int", "uint32"),
    ("w", "wchar_t", "wchar"),
    ("Di", "char32_t", "char32"),
    ("l", "long", "sint64"),
    ("m", "unsigned long", "uint64"),
    ("x", "long long", "sll64"),
    ("y", "unsigned long long", "ull64"),
    ("f", "float", "float"),
    ("d", "double", "double"),
    ("e", "long double", None),
    ("g", "__float128", None),
    ("n", "__int128", None),
    ("o", "unsigned __int128", None),
    ("Dn", "decltype(nullptr)", None),
    ("DF16_", "_Float16", "half"),
    ("DF16b", "__bf16", "bfloat16"),
    ("z", "...", None),
)

# What the names of vectors lack in NIDL, by their elements.
_PREFIXES = {"half": "__", "bfloat16": "__nv_", **{each.name: "__nv_" for each in FLOAT8.values()}}
# NIDL types that are classes in C++, by the class's name.
CLASSES: dict[str, Scalar | Vector] = {
    **{_PREFIXES.get(each.element.name, "") + name: each for name, each in VECTORS.items()},
    "__half": SCALARS["half"],
    "__nv_bfloat16": SCALARS["bfloat16"],
    "__nv_fp8_e4m3": FLOAT8["e4m3"],
    "__nv_fp8_e5m2": FLOAT8["e5m2"],
    **{f"__grk_{name}": scalar for name, scalar in FLOAT8.items()},  # of grkernel/float8.h
    "c10::Half": SCALARS["half"],
    "c10::BFloat16": SCALARS["bfloat16"],
    "c10::Float8_e4m3fn": FLOAT8["e4m3"],
    "c10::Float8_e5m2": FLOAT8["e5m2"],
}

_NIDL_NAMES = {spelling: name for _, spelling, name in BUILTINS if name}
_COMPLEX = re.compile(r"(?:cuda::std|std|thrust|c10|pycuda)::(?:\w+::)*complex<(float|double)>")


class CxxNode(NamedTuple):
    kind: Kind
    text: str = ""
    children: tuple[CxxNode, ...] = ()

    def __str__(self) -> str:
        return _spell(self, "")

    def contains(self, kind: Kind) -> bool:
        return self.kind == kind or any(child.contains(kind) for child in self.children)


def flattened(nodes: tuple[CxxNode, ...]) -> tuple[CxxNode, ...]:
    """The list with each pack replaced by its members."""
    return tuple(
        item
        for node in nodes
        for item in (flattened(node.children) if node.kind == "pack" else (node,))
    )


def _spell(node: CxxNode, declarator: str) -> str:
    kind, text, children = node
    if kind == "pointer":
        bracket = children[0].kind in ("array", "function")
        return _spell(children[0], f"({text}{declarator})" if bracket else text + declarator)
    if kind == "array":
        return _spell(children[0], f"{declarator}[{text}]")
    if kind == "function":
        return _spell(children[0], f"{declarator}({_spell_list(children[1:])})")
    if kind == "qualified":
        if children[0].kind == "pointer":
            return _spell(children[0], f" {text}{declarator}")
        return f"{text} {_spell(children[0], declarator)}"
    if kind == "name":
        # Unnamed namespaces are left out, as they are when a program names their members.
        text = "::".join(filter(None, (*map(str, children), text)))
    elif kind == "template":
        text = f"{children[0]}<{_spell_list(children[1:])}>"
    elif kind in ("pack", "parameter"):
        text = _spell_list(children)
    elif kind == "dependent":
        text = "?"
    return text + declarator


def _spell_list(nodes: tuple[CxxNode, ...]) -> str:
    return ", ".join(map(str, flattened(nodes)))


# It is passed as a number. Only its identity tells it from any other `uint64`.
FUNCTION_POINTER = Scalar("uint64", "unsigned", 8, "uint64")


def nidl_type(node: CxxNode) -> Type | None:
    """The NIDL type of a C++ type; None for `void` and for what has no size or is not known."""
    if node.kind in ("qualified", "array"):  # a pointer to arrays points to their elements
        return nidl_type(node.children[0])
    if node.kind == "pointer":
        pointee = node.children[0]
        if pointee.kind == "function":
            return FUNCTION_POINTER
        return Pointer(nidl_type(pointee), "in" if _is_const(pointee) else "inout")
    if node.kind == "builtin" and node.text in _NIDL_NAMES:
        return SCALARS[_NIDL_NAMES[node.text]]
    if node.kind not in ("builtin", "name", "template") or node.text == "void":
        return None
    spelling = str(node)
    if match := _COMPLEX.fullmatch(spelling):
        return SCALARS["complex64" if match[1] == "float" else "complex128"]
    if node.kind == "builtin":
        spelling = re.sub(r"\W+", "_", spelling)
    return CLASSES.get(spelling) or Struct(spelling)


def _is_const(node: CxxNode) -> bool:
    if node.kind == "qualified" and "const" in node.text:
        return True
    return node.kind in ("qualified", "array") and _is_const(node.children[0])


def cxx_type(type_: Type | None) -> CxxNode:
    """The C++ type that a NIDL type stands for."""
    if type_ is None:
        return CxxNode("builtin", "void")
    if isinstance(type_, Pointer):
        pointee = cxx_type(type_.pointee)
        if type_.direction == "in":
            pointee = CxxNode("qualified", "const", (pointee,))
        return CxxNode("pointer", "*", (pointee,))
    if isinstance(type_, Struct):
        return scoped_name(type_.name)
    if isinstance(type_, Scalar) and type_.kind == "complex":
        part = CxxNode("builtin", "float" if type_.size == 8 else "double")
        return CxxNode("template", "", (scoped_name("std::complex"), part))
    for name, known in CLASSES.items():
        if known == type_:
            return CxxNode("name", name)
    return CxxNode("builtin", next(text for _, text, name in BUILTINS if name == type_.name))


def scoped_name(name: str) -> CxxNode:
    scope: tuple[CxxNode, ...] = ()
    for identifier in name.split("::"):
        scope = (CxxNode("name", identifier, scope),)
    return scope[0]
