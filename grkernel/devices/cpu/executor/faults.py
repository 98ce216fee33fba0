"""Builds a kernel's fault: what it did, on which line, and in which thread."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from typing import Any

from grkernel.devices.cpu.executor.carets import carets_under
from grkernel.devices.cpu.executor.job import Job
from grkernel.devices.cpu.executor.kernel_memory import (
    BadAddress,
    ThreadMemory,
    call_argument,
    in_red_zone,
    region_at,
)
from grkernel.devices.cpu.executor.places import locate, plain_name
from grkernel.devices.cpu.variant import Site
from grkernel.devices.cpu.workspace import (
    LOCAL_WINDOW,
    MAX_RANKS,
    MAX_WIDTH,
    RANK_BYTES,
    Header,
    Request,
    Use,
)
from grkernel.devices.stack import SETTING, stack_bytes
from grkernel.errors import GrKernelError, KernelFault, StackFrame, UnsupportedError
from grkernel.hal.kernels import Dim3
from grkernel.wording import count

_VERBS = {Use.READ: "read", Use.WRITE: "write", Use.ATOMIC: "atomic update"}
NULL_PAGE = 1 << 16
_MOST_CALLS = 8  # in a message


def lanes_of(mask: int) -> list[int]:
    return [lane for lane in range(mask.bit_length()) if mask >> lane & 1]


def index_in(sizes: Dim3, number: int) -> Dim3:
    """A linear block or thread number as CUDA's three-dimensional index."""
    x, y, _ = sizes
    return number % x, number // x % y, number // (x * y)


def thread_named(job: Job, block: int, thread: int) -> str:
    return f"block {index_in(job.grid, block)}, thread {index_in(job.groups.block, thread)}"


def fault_at(
    job: Job,
    site: Site,
    block: int,
    thread: int,
    problem: str,
    detail: str = "",
    other_line: str = "",
    callers: Sequence[Site] = (),
    **facts: Any,
) -> KernelFault:
    """`callers` are the recursive calls that led to the site, and `facts` are more attributes."""
    program, sites = job.program, (site, *callers)
    lines = [line for each in sites for line in each.lines]
    functions = [function for each in sites for function in each.functions]
    names = {function: program.function_name(function) or job.name for function in set(functions)}
    frames = [
        StackFrame(names[function], program.file_name(file), line)
        for function, (file, line) in zip(functions, lines, strict=True)
    ]
    first = program.innermost_own(lines)
    place, quoted = program.describe(lines)
    who = thread_named(job, block, thread)
    carets = carets_under(quoted, _array_name(job, site), is_store=site.use == Use.WRITE)
    message = f"kernel {job.name}: {problem} at {place}, in {who}" + f": {detail}" * bool(detail)
    message += other_line * (other_line != quoted) + quoted + carets
    return KernelFault(
        message + _calls(job, frames[first:], lines[first:]),
        kernel=job.name,
        file=frames[first].file,
        line=frames[first].line,
        block=index_in(job.grid, block),
        thread=index_in(job.groups.block, thread),
        stack=tuple(frames[first:]),
        **{"kind": problem, **facts},
    )


def fault(
    job: Job,
    header: Header,
    lane: int,
    problem: str,
    detail: str = "",
    other_line: str = "",
    **facts: Any,
) -> KernelFault:
    """In a lane of the group that has just called Python."""
    site = job.compiled.translation.sites[header.site]
    block, thread = job.groups.place(header.block, header.group, lane)
    if "address" in facts and (place := locate(job, header, site, facts["address"])):
        facts["array"] = place.name
    callers = list(_recursive_calls(job, header, lane))
    return fault_at(job, site, block, thread, problem, detail, other_line, callers, **facts)


def deadlock(job: Job, header: Header) -> KernelFault:
    waiter = header.starved if header.starved.is_set else header.waiter
    site = job.compiled.translation.sites[waiter.site]
    detail = site.message or "every thread that has not ended is waiting, and nothing changes"
    who = job.groups.place(waiter.block, waiter.group, waiter.lane)
    return fault_at(job, site, *who, "deadlock", detail)


def _recursive_calls(job: Job, header: Header, lane: int) -> Iterator[Site]:
    """Innermost first. `passes/link_subroutines.py` lays out the stack."""
    calls = {site.call: site for site in job.compiled.translation.sites}
    base = job.compiled.translation.call_stack
    memory = ThreadMemory(header, job.program.heap, lane)

    def word(offset: int) -> int:
        return int.from_bytes(memory.read(LOCAL_WINDOW + offset, 4), "little")

    with suppress(BadAddress, KeyError):  # An unchecked kernel may overwrite its stack.
        frame = word(base) if base >= 0 else base
        while frame > base:
            yield (call := calls[word(frame - 4)])
            frame -= call.size


def _calls(job: Job, frames: list[StackFrame], lines: list[tuple[int, int]]) -> str:
    """The lines that called the first frame. Those in libraries are left out."""
    own = [each for each in zip(frames, lines, strict=True) if job.program.is_users(each[1][0])]
    texts = []
    calls = ((callee.function, line) for (callee, _), (_, line) in pairwise(own))
    for (function, line), repeats in groupby(calls):
        place, quoted = job.program.describe([line])
        times = f", {number:,} times" if (number := len(list(repeats))) > 1 else ""
        texts.append(f"\nin {function}, called from {place}{times}{quoted}")
    if (more := len(texts) - _MOST_CALLS) > 1:
        texts[_MOST_CALLS - 1 : -1] = [f"\n... {more:,} more calls"]
    return "".join(texts)


def _array_name(job: Job, site: Site) -> str:
    """What the site's line calls the array. An inlined function has names of its own."""
    if len(site.lines) > 1 or site.region < 0 or site.space == "local":
        return ""
    if site.pointer >= 0:
        return job.compiled.variant.pointers[site.pointer].name
    return plain_name(site.variable)


def fault_of(job: Job, header: Header) -> GrKernelError:
    """The fault that a worker has just reported."""
    lane = lanes_of(header.mask)[0]
    if header.request == Request.TRAP:
        unprepared = "%envreg1" in job.program.ptx and not job.plan.grid_barrier
        hint = "if it synchronises the grid, launch it with cooperative=True" * unprepared
        return fault(job, header, lane, "executed a trap", hint, kind="trap")
    if header.request == Request.WRAP:
        problem = "the CPU device does not support a 32-bit index that wraps between neighbours"
        return UnsupportedError(str(fault(job, header, lane, problem, "use a 64-bit index")))
    if header.request == Request.BAD_CALL:
        detail = "the pointer is not that of a function of this module with these parameters"
        return fault(job, header, lane, "bad indirect call", detail)
    if header.request == Request.OVERFLOW:
        limit = min(job.program.stack_limit.value, stack_bytes())
        setting = SETTING if limit == stack_bytes() else "cudaLimitStackSize"
        detail = f"a thread has {limit:,} bytes; {setting} changes that"
        return fault(job, header, lane, "stack overflow", detail)
    if header.request == Request.ASSERT:
        condition = ""
        with suppress(BadAddress):
            memory = ThreadMemory(header, job.program.heap, lane)
            condition = memory.string(call_argument(header, 0, lane)).decode(errors="replace")
        return fault(job, header, lane, f"assertion `{condition}` failed", kind="assertion")
    site = job.compiled.translation.sites[header.site]
    if header.request == Request.MISUSE:
        words = header.data[lane::MAX_WIDTH]
        numbers = (ctypes.c_int64(word).value for word in words)
        problem, _, detail = site.message.format(*numbers, unsigned=words).partition(": ")
        if problem.startswith("the CPU device does not support"):
            return UnsupportedError(str(fault(job, header, lane, problem, detail)))
        kind = problem.partition(" ")[0]
        kind = kind if kind in ("out-of-bounds", "misaligned") else "illegal"
        return fault(job, header, lane, problem, detail, kind=kind)
    address = header.addresses[lane]
    kind, detail = _explain(job, header, site, address)
    size = "1 byte" if site.size == 1 else f"{site.size} bytes"
    problem = f"{kind} {_VERBS[Use(site.use)]} of {size}"
    return fault(job, header, lane, problem, detail, kind=kind, address=address)


def _explain(job: Job, header: Header, site: Site, address: int) -> tuple[str, str]:
    if site.use == Use.ATOMIC and 0 <= address - LOCAL_WINDOW < header.local_bytes:
        return "illegal", "atomics work on global and shared memory, not on a thread's variables"
    if address >= LOCAL_WINDOW and not site.variable and in_red_zone(header, address):
        return "out-of-bounds", "the address is between two variables in the thread's local memory"
    rank = (address - region_at(header, len(job.compiled.variant.pointers)).base) // RANK_BYTES
    if "mapa" in job.program.ptx and job.ranks <= rank < MAX_RANKS and site.space != "global":
        blocks = count(job.ranks, "block")
        return "out-of-bounds", f"the address is of rank {rank}, and the cluster has {blocks}"
    place = locate(job, header, site, address)
    misaligned = f"the address must be a multiple of {site.size}" if address % site.size else ""
    if place is None:
        if address < NULL_PAGE:
            return "out-of-bounds", f"the pointer is null (address {address:#x})"
        if misaligned:
            return "misaligned", f"{misaligned}, and is {address:#x}"
        return "out-of-bounds", f"address {address:#x} is in no array that is alive"
    offset = place.offset_of(address)
    if misaligned and 0 <= offset < place.size:
        return "misaligned", f"{misaligned}, and is byte {offset} of {place.name}"
    if 0 <= offset <= place.size - site.size:
        return "illegal", f"{place.name} is read-only (declared const or `in`)"
    if place.is_parameter and not place.base:
        return "out-of-bounds", f"{place.name} is a null pointer"
    variable = job.program.module.variables.get(site.variable)
    hint = "; its size is the third value in kernel(grid, block, shared_bytes)"
    return "out-of-bounds", ", which has ".join(place.words(address, site.size)) + hint * bool(
        variable and variable.external
    )
