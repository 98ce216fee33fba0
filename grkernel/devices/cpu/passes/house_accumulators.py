"""The accumulators of `wgmma` move to memory, where products update them in place.

A warp's accumulators would fill the processor's registers eight times over, and be saved at every
yield point. So each gets a *cell*, as does each register that one is copied to. A cell also says
which product last used it, as do further cells for the registers of A. Operands are cell numbers.

| `accumulator.` | Does                                                                    |
|----------------|-------------------------------------------------------------------------|
| `get`, `put`   | loads or stores a value, around any other instruction that uses it      |
| `copy`         | copies cells, given as pairs of target and source                       |
| `read`         | faults if a product is still in flight on one                           |
| `claim`        | the same, for registers that were written                               |
| `changed`      | notes that a product needs a `wgmma.fence` before it uses them          |
| `moved`        | notes that they have a value                                            |
| `operands`     | names the cells of the product that follows: its accumulators, then A's |

The compiler puts moves where it likes, and the assembler removes them. So a move, or a spill to
local memory, is no access to an accumulator: the copy is in flight as long as the original is.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from grkernel.devices.cpu.matrix.warpgroups import async_product_of, is_async_product
from grkernel.devices.cpu.passes.graph import Routines
from grkernel.ptx.graphs import reachable
from grkernel.ptx.operands import Immediate, Label, Operand, Register
from grkernel.ptx.syntax import Instruction, Location, Refusal, Statement, make, only_instructions


def house_accumulators(routines: Routines) -> Routines:
    code = list(only_instructions(chain(*routines.values())))
    if not any(op.opcode == "wgmma" for op in code):
        return routines
    for subroutine in list(routines.values())[1:]:
        ops = list(only_instructions(subroutine))
        if any(op.opcode == "call" for op in ops) and (found := [*filter(is_async_product, ops)]):
            raise Refusal("wgmma in a recursive function", found[0].location)
    cells = _Cells(code)
    return {function: _Rewriter(cells).rewrite(body) for function, body in routines.items()}


def _is_copy(op: Instruction) -> bool:
    is_whole = len(op.inputs) == len(op.outputs) == 1 and op.outputs[0].bits == 32
    return op.opcode == "mov" and is_whole and not op.offset


class _Cells:
    def __init__(self, code: list[Instruction]) -> None:
        products = list(filter(is_async_product, code))
        self.copies: dict[Operand, list[Operand]] = defaultdict(list)
        for op in filter(_is_copy, code):
            self.copies[op.inputs[0]] += op.outputs
        accumulators: list[Operand] = [output for op in products for output in op.outputs]
        housed = reachable(accumulators, lambda register: self.copies.get(register, ()))
        outputs = (output for op in code for output in op.outputs if output in housed)
        self.values = {x: n for n, x in enumerate(dict.fromkeys([*accumulators, *outputs]))}
        factors = dict.fromkeys(x for op in products for x in async_product_of(op).a_registers)
        self.factors = {x: n for n, x in enumerate(factors, len(self.values))}
        self._has_stack = any(op.opcode == "cvta" and op.space == "local" for op in code)

    def spills(self, op: Instruction) -> bool:
        may_be_local = op.space == "local" or (op.space == "generic" and self._has_stack)
        return op.traits.is_plain_access and may_be_local

    def is_move(self, op: Instruction) -> bool:
        return self.spills(op) or _is_copy(op)

    def may_reload(self, op: Instruction) -> bool:
        """Whether it may only bring back what was spilled, as unoptimised code does."""
        return self.spills(op) or (_is_copy(op) and self._has_stack)


class _Rewriter:
    """Straight-line code gets one instruction of each kind for each source line."""

    def __init__(self, cells: _Cells) -> None:
        self._cells = cells
        self._code: list[Statement] = []
        self._reads: dict[Location, tuple[int, list[int]]] = {}  # with the first one's position
        self._notes: dict[tuple[str, Location], list[int]] = defaultdict(list)
        self._seen: set[Operand] = set()
        self._copies: list[int] = []
        self._copied_at = Location(0, 0)

    def rewrite(self, code: list[Statement]) -> list[Statement]:
        cells = self._cells
        for op in code:
            if isinstance(op, Label):
                self._end_run(op)
            elif op.guard and (
                any(each in cells.values for each in (*op.inputs, *op.outputs))
                or any(each in cells.factors for each in op.outputs)
            ):
                self._end_run(*op.skip_to(after := Label("after_guard")))
                self._add(op.unguarded())
                self._end_run(after)
            else:
                self._add(op)
        self._end_run()
        return self._code

    def _add(self, op: Instruction) -> None:
        cells, where = self._cells, op.location
        if _is_copy(op) and op.inputs[0] in cells.values:
            if not self._copies:
                self._end_run()
            self._copies += cells.values[op.outputs[0]], cells.values[op.inputs[0]]
            self._copied_at = where
            self._note_factors(op)
            return
        if self._copies:
            self._end_run()
        for register in dict.fromkeys(op.inputs):
            if isinstance(register, Register) and register in cells.values:
                if register not in self._seen and not (cells.spills(op) or op.opcode == "probe"):
                    self._seen.add(register)
                    _, read = self._reads.setdefault(where, (len(self._code), []))
                    read.append(cells.values[register])
                cell = Immediate(cells.values[register])
                self._code.append(make("accumulator.get", (register,), (cell,), where))
        if is_async_product(op):
            used = [cells.values[output] for output in op.outputs]
            used += (cells.factors[each] for each in async_product_of(op).a_registers)
            self._end_run(_on_cells("operands", used, where), op)
            return
        if op.opcode == "wgmma" or op.traits.branches:
            self._end_run()
        self._code.append(op)
        self._code += self._puts(op)
        self._note_factors(op)

    def _puts(self, op: Instruction) -> Iterator[Instruction]:
        cells, where = self._cells, op.location
        for output in op.outputs:
            if (cell := cells.values.get(output)) is not None:
                mnemonic = "accumulator.put" + ".reloaded" * cells.may_reload(op)
                yield make(mnemonic, (), (Immediate(cell), output), where)
                if not (output in self._seen or cells.may_reload(op) or output in cells.copies):
                    self._notes["claim", where].append(cell)
                self._notes["moved" if cells.is_move(op) else "changed", where].append(cell)
                self._seen.add(output)

    def _note_factors(self, op: Instruction) -> None:
        cells = self._cells
        is_constant = _is_copy(op) and isinstance(op.inputs[0], Immediate)
        if not (is_constant or cells.may_reload(op)):
            for cell in (cells.factors[each] for each in op.outputs if each in cells.factors):
                for action in ["claim"] if cells.is_move(op) else ["claim", "changed"]:
                    self._notes[action, op.location].append(cell)

    def _end_run(self, *following: Statement) -> None:
        code = self._code
        for where, (position, cells) in reversed(self._reads.items()):
            code.insert(position, _on_cells("read", cells, where))
        if self._copies:
            code.append(_on_cells("copy", self._copies, self._copied_at))
        notes = sorted(self._notes.items(), key=lambda note: note[0][0] != "claim")
        code += (_on_cells(action, cells, where) for (action, where), cells in notes)
        code += following
        for pending in (self._reads, self._notes, self._seen, self._copies):
            pending.clear()


def _on_cells(action: str, cells: Iterable[int], where: Location) -> Instruction:
    return make(f"accumulator.{action}", (), tuple(map(Immediate, cells)), where)
