"""Names the array, variable or `malloc` block that contains an address, or is nearest to it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from grkernel.devices.cpu.executor.job import Job
from grkernel.devices.cpu.executor.kernel_memory import in_red_zone, region_at
from grkernel.devices.cpu.variant import Site
from grkernel.devices.cpu.workspace import LOCAL_WINDOW, Header

_SPACE_NAMES = {"const": "constant", "param": "parameter"}
_FURTHEST_STRAY = 1 << 12


class Place(NamedTuple):
    name: str
    base: int
    size: int
    item_size: int
    is_parameter: bool = False

    def offset_of(self, address: int) -> int:
        return (address - self.base + 2**63) % 2**64 - 2**63

    def distance_to(self, address: int) -> int:
        return max(self.base - address, address - self.base - self.size + 1, 0)

    def words(self, address: int, size: int) -> tuple[str, str]:
        """What an access of `size` bytes touches, and how large the whole is."""
        item, offset = self.item_size, self.offset_of(address)
        if not item or offset % item or self.size % item or size > item:
            return f"bytes {offset} to {offset + size - 1} of {self.name}", f"{self.size} bytes"
        count = self.size // item
        unit = "" if self.is_parameter else f" of {item} bytes"
        return (
            f"index {offset // item} of {self.name}",
            f"{count} element{'s' * (count != 1)}{unit}",
        )


def describe_address(job: Job, header: Header, site: Site, address: int) -> str:
    place = locate(job, header, site, address)
    return place.words(address, site.size)[0] if place else f"address {address:#x}"


def locate(job: Job, header: Header, site: Site, address: int) -> Place | None:
    parameters = list(_parameters(job, header))
    if site.pointer >= 0:
        return parameters[site.pointer]
    if not site.variable:
        variables = list(_variables(job, header, site.size))
        if address < LOCAL_WINDOW and in_red_zone(header, address):
            return min(variables, key=lambda place: place.distance_to(address))
        block, array = ([*_in_heap(job, address, site.size, each)] for each in (True, False))
        for place in (*parameters, *variables, *block, *array):
            if not place.distance_to(address):
                return place
    if site.region >= 0:
        region = region_at(header, site.region + header.rank * (site.space == "shared"))
        return Place(_name(site.space, site.variable), region.base, region.readable, site.size)
    near = (
        place
        for place in (*parameters, *variables, *block)
        if place.base and place.distance_to(address) < _FURTHEST_STRAY
    )
    return min(near, key=lambda place: place.distance_to(address), default=None)


def _parameters(job: Job, header: Header) -> Iterator[Place]:
    for pointer in job.compiled.variant.pointers:
        region, name = region_at(header, pointer.position), f"parameter '{pointer.name}'"
        yield Place(name, region.base, region.readable, pointer.item_size, is_parameter=True)


def _variables(job: Job, header: Header, item_size: int) -> Iterator[Place]:
    for rank in range(job.ranks):
        shared = region_at(header, len(job.compiled.variant.pointers) + rank)
        owner = f" of rank {rank}" * (rank != header.rank)
        for symbol, offset, size in job.compiled.translation.shared_variables:
            size = size or shared.readable - offset
            yield Place(_name("shared", symbol) + owner, shared.base + offset, size, item_size)
    for symbol, memory in job.program.variables.items():
        name = _name(job.program.module.variables[symbol].space, symbol)
        yield Place(name, memory.address, memory.nbytes, item_size)


def _in_heap(job: Job, address: int, item_size: int, mallocs: bool) -> Iterator[Place]:
    for base, size, is_malloc in job.program.heap.neighbours(address):
        block = f"a {'block' if size else 'freed block'} from malloc"
        if is_malloc == mallocs:
            name = block if mallocs else f"the array of {size:,} bytes at {base:#x}"
            yield Place(name, base, size, item_size)


def _name(space: str, symbol: str) -> str:
    if space == "local":
        return f"{'a variable in ' * bool(symbol)}the thread's local memory"
    space = _SPACE_NAMES.get(space, space)
    if not symbol:
        return f"{space} memory"
    return f"the {space} variable '{plain_name(symbol)}'"


def plain_name(symbol: str) -> str:
    name = symbol
    if symbol.startswith("_Z"):  # the last part of a mangled name
        for part in re.finditer(r"(?=(?<![\d])(\d+)(\w+))", symbol):
            tail = part[2][int(part[1]) :]
            if len(part[2]) >= int(part[1]) and re.fullmatch(r"E?(_\d+|__\d+_)?", tail):
                name = part[2][: int(part[1])]
    return name
