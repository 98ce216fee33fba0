"""A kernel's side effects. They are read from its PTX, since C++ can cast `const` away."""

from __future__ import annotations

import marshal
from contextlib import suppress
from typing import NamedTuple

from grkernel.compiler import cache, versions
from grkernel.errors import GrKernelError

Places = frozenset[tuple[int, int]]  # a parameter's position, and a pointer's offset in it


class Effects(NamedTuple):
    written: Places | None = None  # None where the code cannot be read
    escaping: Places = frozenset()  # A later launch may find these addresses in memory.
    written_variables: frozenset[str] = frozenset()
    escaping_variables: frozenset[str] = frozenset()
    stores_functions: bool = False
    calls_indirectly: bool = False
    calls_argument: bool = False
    # These four are known even where the parser cannot read all of the code.
    may_recurse: bool = False
    uses_alloca: bool = False
    uses_textures: bool = False
    changes_maps: bool = False

    def may_write(self, position: int, offset: int = 0) -> bool:
        return self.written is None or (position, offset) in self.written


def effects_of(ptx: str, symbol: str) -> Effects:
    if not ptx:
        return Effects()
    key = cache.key("effects", versions.of_compiler(), symbol, ptx)
    data = cache.fetch(key, lambda: marshal.dumps(tuple(_analyse(ptx, symbol))))
    return Effects(*marshal.loads(data))


def _analyse(ptx: str, symbol: str) -> Effects:
    from grkernel.ptx.call_graph import CallGraph, has_cycle
    from grkernel.ptx.opcodes import TRAITS
    from grkernel.ptx.parse_module import parse_module, read_module
    from grkernel.ptx.points_to import pointer_use
    from grkernel.ptx.scan import find_instructions
    from grkernel.ptx.syntax import Refusal

    effects = Effects()
    with suppress(GrKernelError, Refusal, KeyError):
        module = read_module(ptx)
        reachable = CallGraph(module).reachable(module.functions[symbol])
        code = "\n".join(function.body or "" for function in reachable)
        texture_opcodes = (opcode for opcode, traits in TRAITS.items() if traits.is_texture)
        effects = Effects(
            may_recurse=has_cycle(reachable),
            uses_alloca=any(find_instructions(code, "alloca")),
            uses_textures=any(find_instructions(code, *texture_opcodes)),
            changes_maps=any(find_instructions(code, "tensormap")),
        )
        module = parse_module(ptx)
        effects = effects._replace(**pointer_use(module, module.functions[symbol])._asdict())
    return effects
