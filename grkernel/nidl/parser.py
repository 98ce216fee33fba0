"""From NIDL or legacy text to a `Signature`. Importing this module does not import lark."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

from grkernel.errors import SignatureError
from grkernel.nidl.plain import plain_parameters, plain_signature
from grkernel.nidl.signature import Parameter, Signature
from grkernel.nidl.syntax import error_at, explaining, grammar
from grkernel.nidl.types import SCALARS, VECTORS, Direction, Pointer, Struct, Type

if TYPE_CHECKING:
    from lark import Token, Tree

MAX_LENGTH = 200_000
MAX_POINTER_DEPTH = 32

_EXAMPLE = "inc(a: inout pointer sint32, n: sint32)"
_NFI_TYPE = r"(?i)\b(void|[su]int(8|16|32|64)|float|double|pointer|string)\b(?!\s*:)"
NO_RESULT = "a host function needs its result type, such as ': sint32' or ': void'"

# What people write for a NIDL type when they think in C or NumPy.
_MEANT = {
    "int": "sint32",
    "unsigned": "uint32",
    "uint": "uint32",
    "short": "sint16",
    "long": "sint64",
    "size_t": "uint64",
    "boolean": "bool",
    **{f"{stem}fp8_e4m3": "float8_e4m3fn" for stem in ("", "__nv_")},
    **{f"{stem}fp8_e5m2": "float8_e5m2" for stem in ("", "__nv_")},
    "float16": "half",
    "float32": "float",
    "float64": "double",
    **{f"int{bits}{t}": f"sint{bits}" for bits in (8, 16, 32, 64) for t in ("", "_t")},
    **{f"uint{bits}_t": f"uint{bits}" for bits in (8, 16, 32, 64)},
}

TERMINALS = {
    "WORD": "a name or type",
    "NUMBER": "a size",
    "POINTER": "'pointer'",
    "BYTES": "'bytes'",
    "LPAR": "'('",
    "RPAR": "')'",
    "COMMA": "','",
    "COLON": "':'",
    "MORETHAN": "'>'",
    "$END": "the end",
}


def parse_signature(text: str) -> Signature:
    """Parse `[cxx] name(parameters)[: result]`."""
    return plain_signature(_checked(text)) or _signature(text)


def parse_parameters(name: str, text: str) -> Signature:
    """Parse a parameter list, bare or as `(parameters)[: result]`, of the function `name`."""
    words = _checked(name).split(None, 1)
    cxx = len(words) == 2 and words[0] == "cxx"
    plain = plain_parameters(_checked(text))
    parameters, result = _parameter_list(text) if plain is None else (plain, None)
    return Signature(words[1].strip() if cxx else name.strip(), parameters, cxx, result)


def parse_host_signature(text: str) -> Signature:
    """Parse `[cxx] name(parameters): result`, where the types may also be spelled as in NFI."""
    name, bracket, rest = _checked(text).partition("(")
    rest = re.sub(_NFI_TYPE, lambda match: match[0].lower(), rest)
    text = name + bracket + re.sub(r"\[\s*+(\w++)\s*+\]", r"pointer \1", rest)
    signature = _signature(text)
    if signature.result is None and _parse(text, "signature").children[-1] is None:
        raise error_at(text, len(text.rstrip()), NO_RESULT)
    return signature


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise SignatureError(
            f"a signature must be a string such as {_EXAMPLE!r}, got {type(text).__name__}"
        )
    if len(text) > MAX_LENGTH:
        raise SignatureError(f"a signature may have {MAX_LENGTH} characters, got {len(text)}")
    return text


@lru_cache(maxsize=256)
def _signature(text: str) -> Signature:
    cxx, name, parameters, result = _parse(text, "signature").children
    reader = TreeReader(text)
    return Signature(
        reader.name(name), reader.parameters(parameters), bool(cxx), reader.result(result)
    )


@lru_cache(maxsize=256)
def _parameter_list(text: str) -> tuple[tuple[Parameter, ...], Type | None]:
    parameters, *result = _parse(text, "parameter_list").children
    reader = TreeReader(text)
    return reader.parameters(parameters), reader.result(result[0]) if result else None


def _parse(text: str, start: str) -> Any:
    advice = f". A signature looks like {_EXAMPLE}"
    if "__global__" in text:
        advice = f". This is source text; a kernel's name is enough{advice}"
    elif re.search(r"\w\s*\*|\b(int|float|double|size_t)\s+\w", text):
        advice = f". This is C; give only the kernel's name, or write its types in NIDL{advice}"
    with explaining(text, "signature", TERMINALS, advice):
        return grammar("signature", "signature", "parameter_list").parse(text, start=start)


class TreeReader:
    """Turns parse trees of one text into values."""

    def __init__(self, text: str, path: str | None = None) -> None:
        self._text, self._path = text, path

    def name(self, tree: Tree[Any]) -> str:
        # grCUDA's documentation writes `aa:bb::f` too.
        return "::".join(self.spelling(part) for part in tree.children if not isinstance(part, str))

    def spelling(self, tree: Tree[Any]) -> str:
        return " ".join(self._text[tree.meta.start_pos : tree.meta.end_pos].split())

    def parameters(self, tree: Any) -> tuple[Parameter, ...]:
        given = {str(child.children[0]) for child in tree.children if child.children[0]}
        parameters: dict[str, Parameter] = {}
        for index, child in enumerate(tree.children):
            word, type_tree = child.children
            type_ = self._type(type_tree)
            if type_ is None:
                if word is None and len(tree.children) == 1:
                    return ()  # C's `f(void)`
                raise self.error(type_tree, "a parameter cannot be void; write 'pointer void'")
            name = str(word or f"arg{index}")
            while word is None and name in given:
                name += "_"
            if name in parameters:
                raise self.error(child, f"two parameters are named {name!r}")
            parameters[name] = Parameter(name, type_)
        return tuple(parameters.values())

    def result(self, tree: Any) -> Type | None:
        return self._type(tree.children[0]) if tree else None

    def _type(self, tree: Any, depth: int = 0) -> Type | None:
        if tree.data == "named":
            return self._named_type(tree.children[0])
        if tree.data == "struct":
            name, size = tree.children
            return Struct(self.name(name), None if size is None else int(size))
        if depth == MAX_POINTER_DEPTH:
            raise self.error(tree, f"pointers may nest {MAX_POINTER_DEPTH} deep")
        word, pointee = tree.children
        direction = "in" if word == "const" else str(word or "inout")
        return Pointer(pointee and self._type(pointee, depth + 1), cast(Direction, direction))

    def _named_type(self, word: Token) -> Type | None:
        if word == "void":
            return None
        if word == "string":
            return Pointer(SCALARS["char"], "in")
        if known := SCALARS.get(word) or VECTORS.get(word):
            return known
        from difflib import get_close_matches

        close = get_close_matches(word.lower()[:40], [*SCALARS, *VECTORS, "pointer"], 1)
        meant = _MEANT.get(word) or next(iter(close), None)
        fix = f"did you mean {meant!r}?" if meant else f"the scalars are {', '.join(SCALARS)}"
        raise self.error(word, f"unknown type {word[:40]!r}; {fix}")

    def error(self, node: Any, problem: str) -> SignatureError:
        position = getattr(node, "meta", node).start_pos
        return error_at(self._text, position, problem, self._path)
