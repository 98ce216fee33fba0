"""Reads the files that hold device code. The format is told from the content.

Only containers, symbols and parameter tables are read, never machine code.
"""

from __future__ import annotations

from collections.abc import Iterator

from grkernel.compiler.binaries.containers import elf, fatbin
from grkernel.compiler.binaries.containers.member import Code, Member, read_ptx_code
from grkernel.compiler.binaries.ptx import is_ptx
from grkernel.compiler.preparing.text import decoded
from grkernel.errors import CompileError

__all__ = ["Code", "Member", "read_binary", "read_modules"]

_EXPECTED = "a cubin, PTX, a fatbin, or a library or object file built by nvcc"
_FOREIGN = {
    b"!<arch>": "a static library; link it into a shared one with nvcc --shared",
    b"MZ": "a Windows program or DLL; build a cubin, PTX or a fatbin from its source",
    b"\x1f\x8b": "compressed with gzip; unpack it",
    b"PK\x03\x04": "a zip archive; unpack it",
    b"version https://git-lfs": "a Git LFS pointer; run git lfs pull",
}


def read_modules(data: bytes, origin: str = "<bytes>") -> list[list[Member]]:
    """Each module in a binary, as its builds for different architectures. Most hold one."""
    start = data[:64]
    if start.startswith(fatbin.MAGIC):
        return fatbin.read_fatbins(data, origin)
    if start.startswith(elf.MAGIC):
        if not elf.is_cubin(start):
            return fatbin.read_fatbins(elf.embedded_fatbins(data, origin), origin)
        code = elf.read_cubin(data, origin)
    else:
        if not is_ptx(decoded(data[:65536]).lstrip("\ufeff")):
            raise CompileError(f"{origin} is {_description(data[:65536])}")
        code = read_ptx_code(data, origin)
    return [[Member(code.kind, code.architecture, lambda: code.data, lambda _: code)]]


def read_binary(data: bytes, origin: str = "<bytes>") -> Iterator[Code]:
    """Every cubin and PTX module in a binary."""
    return (member.read() for module in read_modules(data, origin) for member in module)


def _description(start: bytes) -> str:
    if not start:
        return f"empty; expected {_EXPECTED}"
    if b"__global__" in start:
        return "CUDA source, not a binary; use buildkernel"
    known = (words for magic, words in _FOREIGN.items() if start.startswith(magic))
    return next(known, f"not {_EXPECTED}; it starts with {start[:16]!r}")
