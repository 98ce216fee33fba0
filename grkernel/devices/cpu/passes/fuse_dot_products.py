"""Two multiply-adds on the halves of `bf16x2` words become one `dot`, which is `vdpbf16ps`.

PTX has no such instruction, so this looks for `_SPELLING`. The unpacking stays, and LLVM drops it
if nothing else needs it. The two differ for a sum just under the least normal float, which only
`dot` flushes, so a kernel must ask for it: by naming its register for `a_high` as `_REQUEST`.
"""

from __future__ import annotations

from grkernel.ptx.operands import Immediate, Operand
from grkernel.ptx.syntax import Instruction, Statement, make

_REQUEST = "grkernel_dot"
# The mnemonic, the output and the inputs. Different names are different operands.
_SPELLING = (
    ("and.b32", "a_high", "a", 0xFFFF0000),
    ("and.b32", "b_high", "b", 0xFFFF0000),
    ("shl.b32", "a_low", "a", 16),
    ("shl.b32", "b_low", "b", 16),
    ("fma.rn.ftz.f32", "sum", "a_high", "b_high", "sum"),
    ("fma.rn.ftz.f32", "sum", "a_low", "b_low", "sum"),
)


def fuse_dot_products(code: list[Statement]) -> list[Statement]:
    result: list[Statement] = []
    for item in code:
        result.append(item)
        is_last = isinstance(item, Instruction) and item.opcode == "fma"
        if is_last and (named := _match(result[-len(_SPELLING) :])):
            assert isinstance(item, Instruction)
            inputs = named["a"], named["b"], named["sum"]
            result[-2:] = [make("dot.f32", item.outputs, inputs, item.location)]
    return result


def _match(code: list[Statement]) -> dict[object, Operand] | None:
    named: dict[object, Operand] = {number: Immediate(number) for number in (0xFFFF0000, 16)}
    for op, (mnemonic, *names) in zip(code, _SPELLING, strict=False):
        if not isinstance(op, Instruction) or op.mnemonic != mnemonic or op.guard or op.offset:
            return None
        operands = [*op.outputs, *op.inputs]
        if len(operands) != len(names) or operands != [*map(named.setdefault, names, operands)]:
            return None
    is_whole = len(code) == len(_SPELLING) and len(set(named.values())) == len(named)
    return named if is_whole and str(named["a_high"]) == _REQUEST else None
