"""A PTX module in memory: its variables, and the source lines for its messages."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from grkernel.compiler import cache as disk_cache
from grkernel.devices.cpu.heap import Heap, HostMemory
from grkernel.errors import SignatureError, UnsupportedError
from grkernel.hal.memory import Memory
from grkernel.nidl.demangle import demangle
from grkernel.ptx.operands import PtxFunction, Variable
from grkernel.ptx.parse_module import parse_module
from grkernel.ptx.sections import debug_strings
from grkernel.ptx.syntax import Refusal

if TYPE_CHECKING:
    from grkernel.devices.cpu.passes.resolve_calls import Bodies

_LIBRARY_PATH = re.compile(r"/include/|^/<")
_LONGEST_NAME = 100
_LINE_DIRECTIVE = re.compile(r"\s*#\s*(?:line\s+)?([1-9]\d{0,5})\s*(\"|//|$)")


def _as_numbered(lines: list[str]) -> list[str]:
    """Put each line where `#line` says it is. Those of another file are left out."""
    placed, number, is_own = {}, 1, True
    for line in lines:
        if directive := _LINE_DIRECTIVE.match(line):
            number, is_own = int(directive[1]), is_own and directive[2] != '"'
            continue
        if is_own:
            placed[number] = line
        number += 1
    return [placed.get(number, "") for number in range(1, max(placed, default=0) + 1)]


class Program:
    def __init__(
        self,
        ptx: str,
        heap: Heap,
        sources: Mapping[str, str] | None = None,
        shared: Mapping[str, Memory] | None = None,
    ) -> None:
        self.ptx = ptx
        self.heap = heap
        self.stack_limit = heap.stack_limit
        self.module = parse_module(ptx)
        self.sources = sources or {}
        self.printer: Callable[[bytes], None] | None = None  # takes the place of `sys.stdout`
        # The seconds for which all of a kernel's threads may wait, if the host can end their wait.
        self.patience: Callable[[], float] | None = None
        self.debug_ptx: Callable[[Sequence[str]], str] | None = None  # as in `Image`
        defined = [
            variable
            for variable in self.module.variables.values()
            if variable.space in ("global", "const")
            and not variable.external
            and variable.name not in (shared or ())
        ]
        own = {variable.name: heap.allocate(variable.size) for variable in defined}
        self.variables = {**(shared or {}), **own}
        for variable in defined:
            self._initialise(variable, own[variable.name])

    def _initialise(self, variable: Variable, own: HostMemory) -> None:
        data = bytearray(variable.initial)
        for offset, size, target, addend, shift in variable.relocations:
            named = self.variables.get(target) or self.module.functions.get(target)
            value = named.address + addend >> shift if named else 0  # null, if it is external
            data[offset : offset + size] = (value % 256**size).to_bytes(size, "little")
        own.host[: len(data)] = np.frombuffer(data, np.uint8)

    @cached_property
    def digest(self) -> str:
        return disk_cache.key(self.ptx)

    def kernel(self, symbol: str) -> PtxFunction:
        function = self.module.functions.get(symbol)
        if function is None or not function.is_kernel or function.body is None:
            raise SignatureError(f"the PTX has no kernel {symbol}")
        return function

    def variable(self, symbol: str) -> Memory:
        if symbol not in self.variables:
            raise SignatureError(f"the PTX has no __device__ or __constant__ variable {symbol}")
        return self.variables[symbol]

    @cached_property
    def bodies(self) -> Bodies:
        from grkernel.devices.cpu.passes.resolve_calls import Bodies

        return Bodies(self.module)

    @contextmanager
    def explaining_refusals(self, kernel_name: str) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            place, quoted = self.describe([(p.file, p.line) for p in refusal.location.outwards()])
            problem = f"the CPU device does not support {refusal}, at {place}{quoted}"
            raise UnsupportedError(f"kernel {kernel_name}: {problem}") from None

    def source_lines(self, file: int) -> list[str]:
        """Of a file that the PTX names by number; none if its text is not at hand."""
        text = self.sources.get(self.module.files.get(file, "")) if file else self.ptx
        return _as_numbered(text.split("\n")) if text else []

    def file_name(self, file: int) -> str:
        return self.module.files.get(file, "the PTX") if file else "the PTX"

    def is_users(self, file: int) -> bool:
        """Whether a file is no library's. For a binary, only its path can tell."""
        name = self.file_name(file)
        return name in self.sources if self.sources else not _LIBRARY_PATH.search(name)

    def innermost_own(self, lines: Sequence[tuple[int, int]]) -> int:
        """The position of the first line that is the user's, or else of the last."""
        return next((at for at, line in enumerate(lines) if self.is_users(line[0])), len(lines) - 1)

    @cached_property
    def _inlined_symbols(self) -> dict[str, str]:
        return debug_strings(self.module)

    def function_name(self, function: str) -> str:
        """In C++, of the function that a `Location` names."""
        name = str(demangle(self._inlined_symbols.get(function, function)).name)
        return name if len(name) < _LONGEST_NAME else name.partition("<")[0]

    def describe(self, lines: Sequence[tuple[int, int]]) -> tuple[str, str]:
        """Name the innermost of some inlined lines that is the user's, and quote it if possible."""
        file, line = lines[self.innermost_own(lines)]
        name = self.file_name(file)
        source_lines = self.source_lines(file)
        quoted = source_lines[line - 1].strip()[:200] if 0 < line <= len(source_lines) else ""
        return f"line {line} of {name}", f"\n  {line} | {quoted}" if quoted else ""
