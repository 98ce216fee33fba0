"""Joins PTX modules: to one another, and to variables that are in memory already."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from grkernel.errors import GrKernelError
from grkernel.ptx import scan
from grkernel.ptx.graphs import reachable
from grkernel.ptx.parse_module import parse_module, read_module
from grkernel.ptx.sections import debug_strings
from grkernel.ptx.syntax import Directive, PtxModule, Refusal


def shareable_sizes(ptx: str) -> dict[str, int]:
    """By symbol, the size of each variable that another module can use in place of its own.

    Constant memory belongs to one module, and so does the address of a function.
    """
    try:
        module = parse_module(ptx)
    except (GrKernelError, Refusal):
        return {}
    variables = module.variables

    def targets(name: str) -> list[str]:
        return [each.target for each in variables[name].relocations] if name in variables else []

    data = {name for name, variable in variables.items() if variable.space == "global"}
    return {name: variables[name].size for name in data if reachable([name], targets) <= data}


def with_variables_at(ptx: str, addresses: Mapping[str, int]) -> str:
    """Bind variables to fixed addresses. In each function, a register takes the variable's name.

    The variable gets another, since from sm_90 on ptxas may crash if a register shadows it.
    """
    hiding = "".join(f" .reg .b64 {name}; mov.u64 {name}, {at};" for name, at in addresses.items())
    module = read_module(ptx)
    defined = (function for function in module.functions.values() if function.body is not None)
    edits = {scan.Edit(each.body_start, each.body_start, hiding) for each in defined}
    variables = (module.variables.get(name) for each in module.directives for name in each.names)
    for text, start, _ in (each.initialiser for each in variables if each and each.initialiser):
        edits.add(scan.Edit(start, start + len(text), scan.with_addresses(text, addresses)))
    ptx, aside = scan.edited(ptx, edits), {name: f"{name}$unused" for name in addresses}
    naming = (each for each in read_module(ptx).directives if each.kind in (".global", ".section"))
    renames = (
        scan.Edit(x.start, x.end, scan.with_names(ptx[x.start : x.end], aside)) for x in naming
    )
    return scan.edited(ptx, renames)


class _Symbol(NamedTuple):
    """One module's declaration or definition of a function or variable."""

    strength: int  # A definition wins over a declaration, and a strong one over a weak one.
    text: str
    prototype: str | None  # None unless it has a body, and empty for a kernel


def linked(texts: Sequence[str], with_lines: bool = False) -> str:
    """One module from those that nvlink has linked. Debug information is left out.

    `with_lines` keeps the source lines, for our parser: ptxas would miss the labels in them.
    """
    modules = list(map(read_module, texts))
    taken = {name for m in modules for each in m.directives if each.linkage for name in each.names}
    symbols: dict[str, list[_Symbol]] = {}
    aliases = []
    files: dict[int, str] = {}
    for number, (text, module) in enumerate(zip(texts, modules, strict=True)):
        private = {name for each in module.directives if not each.linkage for name in each.names}
        renamed = {name: f"{name}${number}" for name in private & taken}
        renamed |= debug_strings(module) if with_lines else {}  # The section is left out.
        taken |= private
        skipped = max(files, default=0)
        files |= {skipped + file: name for file, name in module.files.items() if with_lines}
        for directive in module.directives:
            piece = scan.with_names(text[directive.start : directive.end], renamed)
            if with_lines:
                piece = scan.with_later_files(piece, skipped)
            if directive.kind == ".alias":
                aliases.append(piece)
            for name in directive.names[:1]:
                symbols.setdefault(renamed.get(name, name), []).append(_symbol(directive, piece))
    chosen = {name: max(found, key=lambda each: each.strength) for name, found in symbols.items()}
    functions = [each for each in chosen.values() if each.prototype is not None]
    others = {name: each.text for name, each in chosen.items() if each.prototype is None}
    # A name must be declared before it is used, even in an initialiser.
    uses = {name: scan.find_names(text.partition("=")[2]) for name, text in others.items()}
    pieces = [
        _header(modules),
        *(each.prototype for each in functions),
        *(others[name] for name in _users_last(uses)),
        *(each.text if with_lines else scan.without_locations(each.text) for each in functions),
        *(f'.file {number} "{scan.escaped(name)}"' for number, name in files.items()),
        *dict.fromkeys(aliases),
    ]
    return "\n".join(filter(None, pieces)) + "\n"


def _symbol(directive: Directive, text: str) -> _Symbol:
    strength = {".extern": 0, ".weak": 1, ".common": 1}.get(directive.linkage, 2)
    if directive.kind not in (".entry", ".func"):
        return _Symbol(strength, text, None)
    if text.endswith(";"):
        return _Symbol(0, text, None)
    prototype = text.partition("{")[0] + ";" if directive.kind == ".func" else ""
    return _Symbol(strength, text, prototype)


def _header(modules: Sequence[PtxModule]) -> str:
    """That of the newest ISA among them, and then of the newest GPU: sm_100 comes after sm_90."""
    newest = max(modules, key=lambda m: (m.version, [(len(each), each) for each in m.targets]))
    targets = ", ".join(target for target in newest.targets if target != "debug")
    return f".version {'.'.join(map(str, newest.version))}\n.target {targets}\n.address_size 64"


def _users_last(uses: Mapping[str, list[str]]) -> list[str]:
    needs = {name: [n for n in used if n in uses and n != name] for name, used in uses.items()}
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError:  # No order will do, and the parser will say where.
        return list(uses)
