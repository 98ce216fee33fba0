"""NVRTC's functions, as `nvrtc.h` declares them.

As a script it compiles one program, from stdin to stdout. It imports little, to start quickly.
"""

from __future__ import annotations

import ctypes
import marshal
import sys
import threading
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

Program = tuple[str, str, dict[str, str], list[str], list[str]]  # as `Nvrtc.compile` unpacks it
Output = tuple[bool, str, str, bytes, tuple[str, ...]]  # the fields of a `CompilerOutput`


class Nvrtc:
    def __init__(self, paths: list[str], error: type[Exception]) -> None:
        """The library itself comes last in `paths`."""
        self.paths, self._error = paths, error
        *_, self._library = map(ctypes.CDLL, paths)
        self._library.nvrtcGetErrorString.restype = c_char_p
        self._call("Version", byref(major := c_int()), byref(minor := c_int()))
        self.version = major.value, minor.value

    def architectures(self) -> list[int]:
        self._call("GetNumSupportedArchs", byref(count := c_int()))
        self._call("GetSupportedArchs", numbers := (c_int * count.value)())
        return list(numbers)

    def compile(self, program: Program, stop: object = b"") -> Output:
        """`stop` is an empty C string. Giving it one character cancels the call."""
        name, text, headers, flags, expressions = program
        library, handle = self._library, c_void_p()
        contents, names = _strings(*headers.values()), _strings(*headers)
        self._call(
            "CreateProgram", byref(handle), *_strings(text, name), len(names), contents, names
        )
        try:
            for expression in _strings(*expressions):
                self._call("AddNameExpression", handle, expression)
            if self.version >= (12, 8):  # A callback in Python would need the GIL.
                self._call("SetFlowCallback", handle, ctypes.CDLL(None).strlen, stop)
            status = library.nvrtcCompileProgram(handle, len(flags), _strings(*flags))
            log = _text(self._fetch("ProgramLog", handle))
            if status:
                return False, log or _text(library.nvrtcGetErrorString(status)), "", b"", ()
            symbols = []
            for expression in _strings(*expressions):
                library.nvrtcGetLoweredName(handle, expression, byref(symbol := c_char_p()))
                symbols.append(_text(symbol.value or b""))
            ptx, cubin = _text(self._fetch("PTX", handle)), self._fetch("CUBIN", handle)
            return True, log, ptx, cubin, tuple(symbols)
        finally:
            library.nvrtcDestroyProgram(byref(handle))

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, f"nvrtc{name}")(*arguments):
            reason = _text(self._library.nvrtcGetErrorString(status))
            raise self._error(f"nvrtc{name} failed with {reason}")

    def _fetch(self, what: str, handle: c_void_p) -> bytes:
        self._call(f"Get{what}Size", handle, byref(size := c_size_t()))
        if size.value <= 1:  # nothing, or a lone NUL
            return b""
        buffer = bytes(size.value)  # It is filled in place, before anything else can see it.
        self._call(f"Get{what}", handle, buffer)
        return buffer


def _strings(*texts: str) -> ctypes.Array[c_char_p]:
    return (c_char_p * len(texts))(*(text.encode("utf-8", "surrogateescape") for text in texts))


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode("utf-8", "replace")


def _answer(paths: list[str], program: Program) -> None:
    marshal.dump(Nvrtc(paths, RuntimeError).compile(program), sys.stdout.buffer)


if __name__ == "__main__":
    stack_bytes, *request = marshal.load(sys.stdin.buffer)
    threading.stack_size(stack_bytes)
    threading.Thread(target=_answer, args=request).start()
