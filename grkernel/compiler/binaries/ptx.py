"""The outline of a PTX module: its target, its kernels' parameters and its variables."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from grkernel.errors import CompileError

MAX_PARAMETER_BYTES = 32764

# What a binary shows of a parameter's type. PTX passes pointers as integers too.
Hint = Literal["integer", "float", "pointer", "aggregate", "unknown"]

_NAME = r"[\w$%]+"
_COMMENT_OR_STRING = r'("[^"\n]*")|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)'
_ENTRY = re.compile(rf"\.entry\s+({_NAME})\s*(?:\(([^(){{}}]*)\))?[^{{}};()]*(\{{)?")
_PARAMETER = re.compile(
    rf"\s*\.param((?:\s*\.[\w:]+(?:\s+\d+\b)?)+)\s+({_NAME})\s*(?:\[(\d{{1,9}})\])?\s*"
)
_VARIABLE = re.compile(
    r"(?m)^[ \t]*(?:\.(?:visible|weak|common)\s+)?\.(?:global|const)\s[^;=\n]*?"
    rf"\s({_NAME})\s*(?:\[\d*\]\s*)*(?:=[^;]*+|;)"
)
_DEFINITION = re.compile(
    rf"\.(?:entry|func)\s+(?:\([^()]*\)\s*)?({_NAME})[^{{}};]*\{{"
    rf"| ({_NAME})(?:\[\d*\])* = ([^;]*);"
)
_BRACE = re.compile(rf"{_COMMENT_OR_STRING}|[{{}}]")


class Slot(NamedTuple):
    """A parameter's place in the parameter buffer."""

    offset: int
    size: int
    hint: Hint = "unknown"


class Kernel(NamedTuple):
    slots: tuple[Slot, ...]
    location: tuple[str, int] | None = None  # the file and line where it is defined


class Outline(NamedTuple):
    architecture: str  # as in `.target`: "sm_80"
    kernels: dict[str, Kernel]
    variables: tuple[str, ...]


def is_ptx(text: str) -> bool:
    return bool(re.match(r"\s*\.version\s+\d", without_comments(text[:65536])))


def read_ptx(text: str, origin: str) -> Outline:
    text = without_comments(text)
    target = re.search(r"\.target\s+(sm_\d{1,4}[af]?)", text)
    code = re.sub(r'"[^"\n]*"', "", text)
    ends_well = re.search(r'(?:[;}]|\.address_size\s+64|\.file\s[^\n"]*)$', code[-200:].rstrip())
    if target is None or code.count("{") != code.count("}") or not ends_well:
        raise CompileError(f"{origin}: the PTX is cut short or damaged; build it again")
    if not re.search(r"\.address_size\s+64", text):
        raise CompileError(f"{origin}: the PTX has 32-bit addresses; build it for 64 bits")
    files = dict(re.findall(r'\.file\s+(\d+)\s+"([^"\n]*)"', text))
    entries = list(_ENTRY.finditer(code))
    ends = [entry.start() for entry in entries[1:]] + [len(code)]
    kernels = {}
    for entry, end in zip(entries, ends, strict=False):
        if entry[3]:  # not just a declaration
            body = code[entry.end() : end].partition(".func")[0]
            line = re.search(r"\.loc\s+(\d+)\s+(\d{1,9})", body)
            location = (files[line[1]], int(line[2])) if line and line[1] in files else None
            kernels[entry[1]] = Kernel(_slots(entry[2] or "", body, origin), location)
    return Outline(target[1], kernels, tuple(_module_variables(code)))


def _module_variables(code: str) -> Iterator[str]:
    """Those that a function declares cannot be named from outside."""
    depth = counted = 0
    for match in _VARIABLE.finditer(code):
        depth += code.count("{", counted, match.start()) - code.count("}", counted, match.start())
        counted = match.start()
        if not depth:
            yield match[1]


def definitions(text: str) -> dict[str, str]:
    """By symbol, the body of each function and the initial value of each variable, in NVRTC's PTX.

    Inline assembly has braces of its own, at the start of a line too, so they must be counted.
    """
    found, position = {}, 0
    while match := _DEFINITION.search(text, position):
        position, depth = match.end(), 1
        for brace in _BRACE.finditer(text, position) if match[1] else ():
            position, depth = brace.end(), depth + (brace[0] == "{") - (brace[0] == "}")
            if not depth:
                break
        found[match[1] or match[2]] = match[3] or text[match.end() : position]
    return found


def without_comments(text: str) -> str:
    return re.sub(_COMMENT_OR_STRING, lambda match: match[1] or " ", text)


def _slots(parameters: str, body: str, origin: str) -> tuple[Slot, ...]:
    slots, end = [], 0
    pointers = _used_as_pointers(body)
    for declaration in parameters.split(",") if parameters.strip() else ():
        match = _PARAMETER.fullmatch(declaration) if len(declaration) < 1 << 16 else None
        type_ = match and re.search(r"\.([busf])(8|16|32|64|128)\b", match[1])
        if match is None or type_ is None:
            raise CompileError(f"{origin}: cannot read the parameter {declaration.strip()[:80]!r}")
        width = int(type_[2]) // 8
        # After `.ptr`, `.align` describes what is pointed to.
        own_attributes, is_pointer, _ = match[1].partition(".ptr")
        stated = re.search(r"\.align\s+([1-9]\d{0,5})\b", own_attributes)
        alignment = int(stated[1]) if stated else width
        hint: Hint = "float" if type_[1] == "f" else "unknown" if type_[1] == "b" else "integer"
        if match[3]:
            hint = "aggregate"
        elif is_pointer or match[2] in pointers:
            hint = "pointer"
        slots.append(Slot(end + -end % alignment, width * int(match[3] or 1), hint))
        end = slots[-1].offset + slots[-1].size
    return tuple(slots)


def _used_as_pointers(body: str) -> set[str]:
    converted = set(re.findall(rf"cvta\.to\.global\.u64\s+{_NAME}\s*,\s*({_NAME})", body))
    loads = re.findall(rf"ld\.param\.[ub]64\s+({_NAME})\s*,\s*\[({_NAME})\]", body)
    return {parameter for register, parameter in loads if register in converted}
