"""Plain and pinned allocation, and what a pointer points to."""

from ctypes import POINTER, c_int, c_size_t, c_uint, c_uint64, c_void_p

from tests.simulator.entry_points import entry_point
from tests.simulator.machine import machine
from tests.simulator.memory import JUNK, Allocation, PinnedBlock
from tests.simulator.status import Status, beyond_the_simulator, require

CU_MEMORYTYPE_HOST, CU_MEMORYTYPE_DEVICE = 1, 2
CONTEXT, MEMORY_TYPE, DEVICE_POINTER, HOST_POINTER = 1, 2, 3, 4  # CUpointer_attribute
IS_MANAGED, DEVICE_ORDINAL, RANGE_START_ADDR, RANGE_SIZE = 8, 9, 11, 12
ATTACH_GLOBAL, ATTACH_HOST = 1, 2
NARROW_ATTRIBUTES = (MEMORY_TYPE, IS_MANAGED, DEVICE_ORDINAL)


@entry_point("cuMemAlloc", POINTER(c_uint64), c_size_t, since=3020)
def allocate(pointer, nbytes):
    context = machine.current_context()
    machine.unsafe_during_capture()
    require(nbytes > 0)
    pointer[0] = context.memory.allocate(nbytes, fill=JUNK).address
    context.user_allocations.add(pointer[0])


def take_back(context, pointer):
    require(pointer in context.user_allocations)
    context.user_allocations.remove(pointer)
    return context.memory.allocations[pointer]


@entry_point("cuMemFree", c_uint64, since=3020)
def free(pointer):
    # The header says that this "may" synchronise, so it does not.
    context = machine.current_context()
    machine.unsafe_during_capture()
    if pointer in machine.pinned and machine.pinned[pointer].managed:
        _unmap(pointer)
        return
    take_back(context, pointer).note_release()
    context.memory.free(pointer)


@entry_point("cuMemAllocManaged", POINTER(c_uint64), c_size_t, c_uint, since=6000)
def allocate_managed(pointer, nbytes, flags):
    """To the host and to kernels it is as pinned memory is."""
    require(flags in (ATTACH_GLOBAL, ATTACH_HOST))
    pointer[0] = _pin(nbytes)
    machine.pinned[pointer[0]].managed = True


@entry_point("cuMemGetInfo", POINTER(c_size_t), POINTER(c_size_t), since=3020)
def get_info(free_bytes, total_bytes):
    memory = machine.current_context().memory
    free_bytes[0], total_bytes[0] = memory.free_bytes, memory.capacity


def _pin(nbytes, address=None):
    context = machine.current_context()
    machine.unsafe_during_capture()
    require(nbytes > 0)
    require(nbytes <= machine.settings.memory_bytes, Status.OUT_OF_MEMORY)
    block = PinnedBlock(nbytes, address)
    block.context = context
    machine.pinned[block.address] = block
    for gpu in machine.gpus:  # With unified addressing, every GPU can reach it.
        gpu.memory.register(block.address, nbytes)
    return block.address


def _unpin(address, registered, status):
    machine.current_context()
    machine.unsafe_during_capture()
    require(address in machine.pinned and machine.pinned[address].registered == registered, status)
    require(not machine.pinned[address].managed, status)
    _unmap(address)


def _unmap(address):
    machine.pinned.pop(address).note_release()
    for gpu in machine.gpus:
        gpu.memory.unregister(address)


@entry_point("cuMemAllocHost", POINTER(c_void_p), c_size_t, since=3020)
@entry_point("cuMemHostAlloc", POINTER(c_void_p), c_size_t, c_uint, since=2020)
def allocate_pinned(pointer, nbytes, flags=0):
    require(flags < 8)
    pointer[0] = _pin(nbytes)


@entry_point("cuMemFreeHost", c_void_p, since=2000)
def free_pinned(pointer):
    _unpin(pointer, False, Status.INVALID_VALUE)


@entry_point("cuMemHostRegister", c_void_p, c_size_t, c_uint, since=4000)
def register_host_memory(pointer, nbytes, flags):
    require(pointer and flags < 16)
    for block in machine.pinned.values():
        apart = pointer + nbytes <= block.address or block.address + block.nbytes <= pointer
        require(apart, Status.HOST_MEMORY_ALREADY_REGISTERED)
    _pin(nbytes, pointer)


@entry_point("cuMemHostUnregister", c_void_p, since=4000)
def unregister_host_memory(pointer):
    _unpin(pointer, True, Status.HOST_MEMORY_NOT_REGISTERED)


@entry_point("cuMemHostGetDevicePointer", POINTER(c_uint64), c_void_p, c_uint, since=3020)
def host_get_device_pointer(device_pointer, pointer, flags):
    machine.current_context()
    require(flags == 0 and machine.find_pinned(pointer or 0))
    device_pointer[0] = pointer


def _block_at(pointer):
    block = machine.find_allocation(pointer) or machine.find_pinned(pointer)
    return block if block and not block.released else None


@entry_point("cuMemGetAddressRange", POINTER(c_uint64), POINTER(c_size_t), c_uint64, since=3020)
def get_address_range(base, nbytes, pointer):
    machine.current_context()
    block = _block_at(pointer)
    require(block, Status.NOT_FOUND)
    if base:
        base[0] = block.address
    if nbytes:
        nbytes[0] = block.nbytes


def _attributes(block, pointer):
    on_device = isinstance(block, Allocation)
    home = block.memory.context if on_device else block.context
    return {
        CONTEXT: 0 if block.pool else home.handle,  # Pool memory belongs to no context.
        MEMORY_TYPE: CU_MEMORYTYPE_DEVICE if on_device else CU_MEMORYTYPE_HOST,
        DEVICE_POINTER: pointer,
        HOST_POINTER: 0 if on_device else pointer,
        IS_MANAGED: not on_device and block.managed,
        DEVICE_ORDINAL: home.ordinal,
        RANGE_START_ADDR: block.address,
        RANGE_SIZE: block.nbytes,
    }


def _store(address, attribute, attributes):
    if attribute not in attributes:
        raise beyond_the_simulator(f"give pointer attribute {attribute}")
    kind = c_int if attribute in NARROW_ATTRIBUTES else c_uint64
    kind.from_address(address).value = attributes[attribute]


@entry_point("cuPointerGetAttribute", c_void_p, c_int, c_uint64, since=4000)
def pointer_get_attribute(value, attribute, pointer):
    block = _block_at(pointer)
    require(block)
    if isinstance(block, Allocation):
        require(attribute != HOST_POINTER)
        require(attribute != DEVICE_POINTER or machine.current_context().reaches(block))
    _store(value, attribute, _attributes(block, pointer))


@entry_point(
    "cuPointerGetAttributes", c_uint, POINTER(c_int), POINTER(c_void_p), c_uint64, since=7000
)
def pointer_get_attributes(count, attributes, values, pointer):
    """Unlike the call above, this succeeds for any address."""
    block = _block_at(pointer)
    for index in range(count):
        known = _attributes(block, pointer) if block else {attributes[index]: 0}
        _store(values[index], attributes[index], known)
