"""One kernel's PTX to LLVM IR: the passes, in order."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Collection, Container, Sequence
from copy import copy
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from grkernel.devices.cpu import debugging
from grkernel.devices.cpu.codegen.kernel import emit_kernel
from grkernel.devices.cpu.groups import WARP_SIZE, Groups
from grkernel.devices.cpu.instruments.interface import Instrument
from grkernel.devices.cpu.layout import parameter_layout
from grkernel.devices.cpu.passes.build_graph import build_graph
from grkernel.devices.cpu.passes.choose_groups import choose_groups, sees_warps, widest_group
from grkernel.devices.cpu.passes.expand_instructions import expand_instructions
from grkernel.devices.cpu.passes.find_frontiers import Frontiers, find_frontiers
from grkernel.devices.cpu.passes.find_liveness import find_liveness
from grkernel.devices.cpu.passes.find_provenance import Pointers, find_provenance
from grkernel.devices.cpu.passes.find_warp_waits import WarpWaits, find_warp_waits
from grkernel.devices.cpu.passes.fold_ranges import fold_ranges
from grkernel.devices.cpu.passes.fuse_dot_products import fuse_dot_products
from grkernel.devices.cpu.passes.graph import Routines
from grkernel.devices.cpu.passes.house_accumulators import house_accumulators
from grkernel.devices.cpu.passes.inline_calls import inline_calls
from grkernel.devices.cpu.passes.link_subroutines import link_subroutines
from grkernel.devices.cpu.passes.lower_bulk_copies import lower_bulk_copies
from grkernel.devices.cpu.passes.lower_clusters import lower_clusters
from grkernel.devices.cpu.passes.lower_matrices import lower_matrices
from grkernel.devices.cpu.passes.lower_mbarriers import lower_mbarriers
from grkernel.devices.cpu.passes.merge_thread_blocks import merge_thread_blocks
from grkernel.devices.cpu.passes.order_blocks import order_blocks
from grkernel.devices.cpu.passes.part_quotients import likely_quotients, part_quotients
from grkernel.devices.cpu.passes.part_remainders import part_remainders
from grkernel.devices.cpu.passes.place_yield_points import place_yield_points
from grkernel.devices.cpu.passes.promote_parameters import promote_parameters
from grkernel.devices.cpu.passes.resolve_calls import Bodies
from grkernel.devices.cpu.passes.uniformity_rules import UniformityRules
from grkernel.devices.cpu.passes.weigh_vectors import (
    cost_for_each_thread,
    gathering_loops,
    loops_that_gain,
    vectors_pay,
    waits_for_slowest_lane,
    widths_worth_trying,
)
from grkernel.devices.cpu.variant import PointerParameter, Processor, Translation, Variant
from grkernel.ptx.operands import Operand, PtxFunction, Variable
from grkernel.ptx.syntax import only_instructions

if TYPE_CHECKING:
    from grkernel.devices.cpu.debugging.verifier import IR


def translate(
    kernel: PtxFunction, bodies: Bodies, variant: Variant, instruments: Sequence[Instrument] = ()
) -> tuple[str, Translation]:
    after = partial(_after, kernel)
    routines = inline_calls(kernel, bodies)
    for instrument in instruments:
        routines = instrument.mark(routines)
    after("inline_calls", routines)
    routines = {function: promote_parameters(kernel, code) for function, code in routines.items()}
    after("promote_parameters", routines)
    routines = house_accumulators(routines)
    after("house_accumulators", routines)
    watched_at = variant.level if instruments else None
    routines = {each: lower_matrices(code, watched_at) for each, code in routines.items()}
    after("lower_matrices", routines)
    routines = {function: lower_bulk_copies(code) for function, code in routines.items()}
    after("lower_bulk_copies", routines)
    routines = {function: lower_mbarriers(code) for function, code in routines.items()}
    after("lower_mbarriers", routines)
    routines = {function: lower_clusters(code, variant) for function, code in routines.items()}
    after("lower_clusters", routines)
    if not instruments:
        routines[kernel] = fold_ranges(routines[kernel], variant)
    after("fold_ranges", routines)
    if variant.processor.has_bf16_dot and not instruments:
        routines[kernel] = fuse_dot_products(routines[kernel])
    after("fuse_dot_products", routines)

    code = [*chain(*routines.values())]
    widest = widest_group(variant.processor, code, bool(instruments))
    whole_warps = variant.ranks > 1 or any(map(sees_warps, only_instructions(code)))
    groups = choose_groups(variant.block, whole_warps, widest)
    analyse = partial(_analyse, routines, _pointers_by_variable(kernel, variant), instruments)
    frontiers = analyse(groups)
    if waits := find_warp_waits(frontiers):
        frontiers = analyse(groups, waits)
    elif not instruments:
        if whole_warps:
            frontiers = _with_remainders_parted(analyse, frontiers)
        else:
            frontiers = _regrouped(analyse, frontiers, variant.processor, widest)

    after("final", frontiers)
    extended = _with_lowest_addresses(kernel, variant)
    text, translation = emit_kernel(extended, frontiers, variant, instruments)
    after("llvm", text)
    return text, translation


def _regrouped(
    analyse: Callable[..., Frontiers], frontiers: Frontiers, processor: Processor, widest: int
) -> Frontiers:
    """The way of grouping threads that looks fastest, for a kernel that cannot tell."""
    if waits_for_slowest_lane(frontiers):
        widest = min(widest, WARP_SIZE)
    groups = frontiers.rules.groups
    groups = merge_thread_blocks(frontiers, widest) or groups._replace(
        width=min(groups.width, widest)
    )
    if groups != frontiers.rules.groups:
        frontiers = analyse(groups)
    for width in widths_worth_trying(frontiers, processor):
        frontiers = min(frontiers, analyse(groups._replace(width=width)), key=cost_for_each_thread)
    frontiers = _with_remainders_parted(analyse, frontiers)
    yields = {block.yield_kind for block in frontiers.running()} - {None}
    if not groups.by_rows or yields - {"pause"} or vectors_pay(frontiers):
        return frontiers
    if quotients := likely_quotients(frontiers):
        width = min(groups.width, 2 * processor.lanes)
        if vectors_pay(parted := analyse(groups._replace(width=width), quotients=quotients)):
            return parted
    return frontiers if yields else analyse(groups._replace(width=1))


def _with_remainders_parted(analyse: Callable[..., Frontiers], frontiers: Frontiers) -> Frontiers:
    groups = frontiers.rules.groups
    if tried := gathering_loops(frontiers):
        in_turns = analyse(groups, None, tried)
        if gaining := tried & loops_that_gain(frontiers, in_turns):
            return in_turns if gaining == tried else analyse(groups, None, gaining)
    return frontiers


def _analyse(
    routines: Routines,
    pointers: Pointers,
    instruments: Sequence[Instrument],
    groups: Groups,
    waits: WarpWaits | None = None,
    in_turns: Container[int] = (),
    quotients: Collection[int] = (),
) -> Frontiers:
    """The passes that depend on how threads are grouped. They run once for each way tried."""
    kernel = next(iter(routines))
    after = partial(_after, kernel)
    routines = expand_instructions(routines, groups.threads, waits)
    after("expand_instructions", routines)
    code = link_subroutines(routines)
    after("link_subroutines", {kernel: code})
    blocks = build_graph(code)
    after("build_graph", blocks)
    for instrument in instruments:
        instrument.rewrite(blocks)
    if instruments:
        after("instrument", blocks)
    blocks, loops = order_blocks(blocks)
    after("order_blocks", blocks)
    blocks = part_remainders(blocks, loops, in_turns)
    after("part_remainders", blocks)
    blocks = part_quotients(blocks, loops, quotients)
    after("part_quotients", blocks)
    blocks = place_yield_points(blocks, loops)
    after("place_yield_points", blocks)
    find_liveness(blocks)
    after("find_liveness", blocks)
    provenance = find_provenance(blocks, pointers)
    frontiers = find_frontiers(blocks, loops, UniformityRules(groups, provenance))
    after("find_frontiers", frontiers)
    return frontiers


def _after(kernel: PtxFunction, stage: str, ir: IR | str) -> None:
    if debugging.stages_to_dump():
        from grkernel.devices.cpu.debugging.dump import dump

        dump(stage, kernel.name, ir)
    if debugging.verifies() and not isinstance(ir, str):  # LLVM verifies its own
        from grkernel.devices.cpu.debugging.verifier import verify

        verify(stage, ir)


def _pointers_by_variable(kernel: PtxFunction, variant: Variant) -> Pointers:
    offsets = parameter_layout(kernel).offsets
    variables, starts = list(offsets), list(offsets.values())
    found: dict[tuple[Operand, int], PointerParameter] = {}
    for pointer in variant.pointers:
        if pointer.source is not None:
            index = bisect_right(starts, pointer.source) - 1
            found[variables[index], pointer.source - starts[index]] = pointer
    return found


def _with_lowest_addresses(kernel: PtxFunction, variant: Variant) -> PtxFunction:
    """With negative strides, append each pointer's lowest address to the kernel's parameters."""
    size = parameter_layout(kernel).size
    if all(pointer.offset < size for pointer in variant.pointers):
        return kernel
    longer = copy(kernel)
    lowest = Variable("lowest addresses", "param", 8 * len(variant.pointers), 8)
    longer.parameters = [*kernel.parameters, lowest]
    return longer
