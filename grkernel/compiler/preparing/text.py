"""Makes text from editors and web pages fit for the compiler. Lines keep their numbers."""

from __future__ import annotations

import codecs
import os
import re
import stat

from grkernel.errors import CompileError

MAX_SOURCE_BYTES = 64 << 20
STRING_ORIGIN = "<source>"  # the file name of source that came as a string

# Pieces of patterns. Each also matches to the end when its closer is missing, so scans are linear.
COMMENT = r"//(?:[^\n\\]|\\\n?)*+|/\*(?s:.*?)(?:\*/|\Z)"
LITERAL = (
    r'(?<![\w$])(?:u8|[uUL])?R"(?P<delimiter>[^()\s\\]{0,16})\((?s:.*?)(?:\)(?P=delimiter)"|\Z)'
    r'|"(?:[^"\\\n]|\\(?s:.))*+"?'
    r"|'(?:[^'\\\n]|\\.){1,10}'"
)
# A line that starts with `#`, with its continuation lines and the comments inside it.
DIRECTIVE = (
    r"^[ \t\f\v]*+(?:/\*[^\n*]*+\*/[ \t]*+)?\#"
    rf'(?:[^\n\\/"]++|\\\n?|{COMMENT}|"(?:[^"\\\n]|\\(?s:.))*+"?|/)*+'
)

_ODD_SPACES = "\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_INVISIBLE = "\xad\u200b-\u200f\u2060\ufeff"
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" + "s" * (number != 1)


def read_file(path: str, limit: int) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # a pipe would block, and a device never end
            raise CompileError(f"cannot read {path}: it is not a regular file")
        if status.st_size > limit:
            raise CompileError(f"{path} is over the limit of {limit >> 20} MiB")
        with open(path, "rb") as file:
            return file.read()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise CompileError(f"cannot read {path[:1000]}: {reason}") from None


def read_source(path: str) -> str:
    return cleaned(decoded(read_file(path, MAX_SOURCE_BYTES)), path)


def decoded(data: bytes) -> str:
    """Text in UTF-8, UTF-16 or UTF-32. Bytes that are not UTF-8 are left for `cleaned`."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    start = data[:16]
    for zeros, rest, encoding in ((1, 0, "utf-16-le"), (0, 1, "utf-16-be")):
        if len(start) == 16 and not any(start[zeros::2]) and all(start[rest::2]):
            return data.decode(encoding, "replace")
    return data.decode("utf-8", "surrogateescape")


def cleaned(text: str, origin: str) -> str:
    if len(text) > MAX_SOURCE_BYTES:
        raise CompileError(f"{origin} is over the limit of {MAX_SOURCE_BYTES >> 20} MiB")
    text = text.rstrip("\0\x1a")
    if "\0" in text:
        raise CompileError(
            f"{origin} holds binary data, not CUDA source. "
            "For a cubin, a fatbin or a library, use bindkernel"
        )
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if text.isascii():
        return text
    text = text.removeprefix("\xef\xbb\xbf")  # a byte order mark that was read as Latin-1
    text = re.sub("[\ud800-\udfff]", _as_latin1, text)
    pattern = f"{COMMENT}|{LITERAL}|(?P<space>[{_ODD_SPACES}])|(?P<invisible>[{_INVISIBLE}])"
    return re.sub(pattern, lambda m: " " if m["space"] else "" if m["invisible"] else m[0], text)


def _as_latin1(escaped: re.Match[str]) -> str:
    byte = ord(escaped[0]) - 0xDC00
    return chr(byte) if 0x80 <= byte <= 0xFF else "\ufffd"
