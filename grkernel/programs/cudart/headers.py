"""The prototypes, structs and constants of NVIDIA's headers, as the compiler sees them.

They are read from the DWARF of one small build, which is cached, and become ctypes on demand.
An address that Python does not follow (`void *`, a function, a handle) is a plain integer.
"""

from __future__ import annotations

import ctypes
import io
import json
import re
from functools import cached_property
from typing import Any, NamedTuple

from grkernel.compiler import cache, installation, versions
from grkernel.errors import UnsupportedError
from grkernel.programs.native_library import compiled

_ADDRESS = ["scalar", "c_uint64"]
_ALIASES = ("typedef", "const_type", "volatile_type", "restrict_type")
_FLOAT, _SIGNED = 4, (5, 6)  # DW_ATE codes


class CType(NamedTuple):
    ctype: Any
    handle: str  # for a pointer to an opaque struct, that struct's name


class Declarations:
    """Those of one header. Its enumerators and numeric macros are attributes."""

    def __init__(self, header: str, prefix: str, wheel: str) -> None:
        self._header, self._prefix, self._wheel = header, prefix, wheel
        self._structs: dict[str, Any] = {}

    def __getattr__(self, name: str) -> int:
        if name.startswith("_") or name not in self.constants:
            raise AttributeError(name)
        self.__dict__[name] = self.constants[name]
        return self.constants[name]

    @cached_property
    def constants(self) -> dict[str, int]:
        enumerators = (each for enum in self._table["enums"].values() for each in enum.items())
        return dict(enumerators, **self._table["macros"])

    def enum(self, name: str) -> dict[int, str]:
        """Its enumerators, by value."""
        return {value: each for each, value in self._table["enums"][name].items()}

    def parameters(self, function: str) -> list[CType] | None:
        if (described := self._table["functions"].get(function)) is None:
            return None
        return [CType(self._ctype(t), t[1] if t[0] == "handle" else "") for t in described]

    def struct(self, name: str) -> Any:
        if name not in self._structs:
            is_union, size, members = self._table["structs"][name]
            fields = [(own or f"_{n}", self._ctype(t)) for n, (own, t) in enumerate(members)]
            body = {"_anonymous_": [own for own, _ in fields if own[0] == "_"], "_fields_": fields}
            made = type(name, (ctypes.Union if is_union else ctypes.Structure,), body)
            assert ctypes.sizeof(made) == size, name
            self._structs.setdefault(name, made)
        return self._structs[name]

    def _ctype(self, described: list[Any]) -> Any:
        match described:
            case ["scalar", name]:
                return getattr(ctypes, name)
            case ["pointer", target]:
                return ctypes.POINTER(self._ctype(target))
            case ["array", element, length]:
                return self._ctype(element) * length
            case ["struct", name]:
                return self.struct(name)
        return ctypes.c_uint64

    @cached_property
    def _table(self) -> Any:
        if (path := installation.header_path(self._header)) is None:
            raise UnsupportedError(f"{self._header} is missing; pip install {self._wheel}")
        stamps = map(versions.of_file, (__file__, path, *installation.landmark_headers()))
        key = cache.key("declarations", path, *stamps)
        return json.loads(cache.fetch(key, lambda: json.dumps(self._ask(path)).encode()))

    def _ask(self, path: str) -> dict[str, Any]:
        folders = (path.removesuffix(self._header), *installation.header_folders()[:-1])
        options = ["-x", "c", "-w", *(f"-I{folder}" for folder in folders)]
        source = f"#include <{self._header}>\n"
        text = compiled(source, *options, "-E", "-P", "-dD").decode()
        macros = re.findall(r"#define ((?:cuda|NVTX)\w+) (0x[0-9a-fA-F]+|\d+)\b", text)
        names = re.findall(rf"\b({self._prefix}[A-Z]\w*)\s*\((?!\s*\*)", re.sub("#.*", "", text))
        source += "".join(f"__typeof__({name}) *ask_{name};\n" for name in dict.fromkeys(names))
        debug = "-g", "-fno-eliminate-unused-debug-types", "-shared", "-nostdlib"
        reader = _DeclarationReader(compiled(source, *options, *debug))
        return {**vars(reader), "macros": {name: int(value, 0) for name, value in macros}}


class _DeclarationReader:
    """Its attributes are plain data, in which a type is a list that starts with its kind."""

    def __init__(self, library: bytes) -> None:
        from elftools.elf.elffile import ELFFile

        self.functions: dict[str, Any] = {}
        self.structs: dict[str, Any] = {}
        self.enums: dict[str, dict[str, int]] = {}
        file: Any = ELFFile(io.BytesIO(library))
        for entry in next(file.get_dwarf_info().iter_CUs()).get_top_DIE().iter_children():
            if entry.tag == "DW_TAG_enumeration_type":
                values = {_name(each): _value(each, "const_value") for each in _children(entry)}
                self.enums[_name(entry) or str(entry.offset)] = values
            elif _name(entry).startswith("ask_"):
                parameters = _children(_target(_target(entry)))
                self.functions[_name(entry)[4:]] = [self._type(each) for each in parameters]

    def _type(self, owner: Any) -> list[Any]:
        entry = _target(owner)
        size = _value(entry, "byte_size")
        if entry.tag == "DW_TAG_pointer_type":
            target = _target(entry)
            if target is None or target.tag == "DW_TAG_subroutine_type":
                return _ADDRESS
            is_opaque = _value(target, "declaration")
            return ["handle", _name(target)] if is_opaque else ["pointer", self._type(entry)]
        if entry.tag == "DW_TAG_array_type":
            return ["array", self._type(entry), _value(_children(entry)[0], "upper_bound") + 1]
        if entry.tag in ("DW_TAG_structure_type", "DW_TAG_union_type"):
            name = _name(entry) or str(entry.offset)
            if name not in self.structs:
                members: list[Any] = []  # filled in later, since one may point back to it
                self.structs[name] = entry.tag == "DW_TAG_union_type", size, members
                members += ((_name(each), self._type(each)) for each in _children(entry))
            return ["struct", name]
        if _value(entry, "encoding") == _FLOAT:
            return ["scalar", "c_float" if size == 4 else "c_double"]
        sign = "" if _value(entry, "encoding") in _SIGNED else "u"
        return ["scalar", "c_char" if _name(entry) == "char" else f"c_{sign}int{8 * size}"]


def _value(entry: Any, name: str) -> Any:
    attribute = entry.attributes.get(f"DW_AT_{name}")
    return 0 if attribute is None else attribute.value


def _name(entry: Any) -> str:
    return bytes(_value(entry, "name")).decode()


def _children(entry: Any) -> list[Any]:
    return list(entry.iter_children())


def _target(entry: Any) -> Any:
    """An entry's type, without typedefs and qualifiers. None for `void`."""
    if not _value(entry, "type"):
        return None
    target = entry.get_DIE_from_attribute("DW_AT_type")
    return _target(target) if target.tag.removeprefix("DW_TAG_") in _ALIASES else target


cuda = Declarations("cuda_runtime_api.h", "cuda", "nvidia-cuda-runtime")
cublas = Declarations("cublas_v2.h", "cublas", "nvidia-cublas")
nvtx = Declarations("nvtx3/nvToolsExtMem.h", "nvtxMem", "nvidia-nvtx")
driver = Declarations("cuda.h", "cu", "nvidia-cuda-runtime")
