"""Finds a function in a shared library, or says what the library has instead."""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress
from difflib import get_close_matches

from grkernel.errors import ArgumentError, CompileError, SignatureError
from grkernel.nidl.demangle import demangle
from grkernel.nidl.mangle import symbol_of
from grkernel.nidl.signature import Signature
from grkernel.runtime.wording import describe

_MOST_SHOWN = 8


def library_path(library: object) -> str:
    """A bare name that is no file here is left for the dynamic loader to find."""
    path = os.fsdecode(library) if isinstance(library, (str, os.PathLike)) else ""
    if not path or "\0" in path:
        raise ArgumentError(f"bind: expected the path of a library, got {describe(library)}")
    path = os.path.expanduser(path)
    return os.path.abspath(path) if os.sep in path or os.path.isfile(path) else path


def function_address(path: str, signature: Signature) -> int:
    """The library stays loaded until the process ends."""
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        raise CompileError(
            f"cannot load {path}: {str(error).removeprefix(f'{path}: ')}. A host function needs a "
            "shared library, such as `g++ -shared -fPIC` builds"
        ) from None
    symbol = symbol_of(signature)
    try:
        return ctypes.cast(library[symbol], ctypes.c_void_p).value or 0
    except AttributeError:
        raise SignatureError(
            f"{path} has no function {symbol}{_advice(path, signature)}\n    {signature}"
        ) from None


def _advice(path: str, signature: Signature) -> str:
    exported = {symbol: demangle(symbol) for symbol in _exported_functions(path)}
    name = signature.name.rpartition("::")[2]
    if name in exported:
        return f'; {name} is `extern "C"`, so leave out `cxx` and any namespace'
    names = {symbol: str(found.name).rpartition("::")[2] for symbol, found in exported.items()}
    namesakes = [
        f"{found.name}({', '.join(map(str, found.parameters or ()))})"
        for symbol, found in exported.items()
        if names[symbol] == name
    ]
    if namesakes:
        fix = "match its namespace and its types" if signature.cxx else "start with `cxx`"
        return f"; it has the C++ function {' and '.join(namesakes[:_MOST_SHOWN])}, so {fix}"
    return "".join(
        f"; did you mean {each}?" for each in get_close_matches(name, {*names.values()}, 1)
    )


def _exported_functions(path: str) -> list[str]:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with suppress(OSError, ELFError), open(path, "rb") as file:
        return [
            symbol.name
            for table in ELFFile(file).iter_sections("SHT_DYNSYM")
            for symbol in table.iter_symbols()  # type: ignore[attr-defined]
            if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_shndx"] != "SHN_UNDEF"
        ]
    return []
