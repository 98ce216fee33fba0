"""Primary contexts, and each thread's stack of them."""

from ctypes import POINTER, c_int, c_uint, c_void_p

from tests.simulator.api.devices import can_be_peers
from tests.simulator.entry_points import entry_point
from tests.simulator.machine import machine
from tests.simulator.status import Status, require


@entry_point("cuDevicePrimaryCtxRetain", POINTER(c_void_p), c_int, since=7000)
def primary_context_retain(handle, device):
    gpu = machine.gpu(device)
    gpu.handle = gpu.handle or machine.create_handle(gpu)
    gpu.retains += 1
    handle[0] = gpu.handle


@entry_point("cuDevicePrimaryCtxRelease", c_int, since=7000)
def primary_context_release(device):
    gpu = machine.gpu(device)
    require(gpu.retains, Status.INVALID_CONTEXT)
    gpu.retains -= 1


@entry_point("cuDevicePrimaryCtxGetState", c_int, POINTER(c_uint), POINTER(c_int), since=7000)
def primary_context_get_state(device, flags, active):
    flags[0], active[0] = 0, machine.gpu(device).retains > 0


@entry_point("cuCtxSetCurrent", c_void_p, since=4000)
def context_set_current(handle):
    machine.thread.contexts[-1:] = [machine.context(handle)] if handle else []


@entry_point("cuCtxGetCurrent", POINTER(c_void_p), since=4000)
def context_get_current(handle):
    handle[0] = machine.thread.contexts[-1].handle if machine.thread.contexts else None


@entry_point("cuCtxPushCurrent", c_void_p, since=4000)
def context_push_current(handle):
    machine.thread.contexts.append(machine.context(handle))


@entry_point("cuCtxPopCurrent", POINTER(c_void_p), since=4000)
def context_pop_current(handle):
    require(machine.thread.contexts, Status.INVALID_CONTEXT)
    popped = machine.thread.contexts.pop()
    if handle:
        handle[0] = popped.handle


def given_or_current(handle):
    return machine.context(handle) if handle else machine.current_context()


@entry_point("cuCtxGetDevice", POINTER(c_int), since=2000, until=13000)
@entry_point("cuCtxGetDevice", POINTER(c_int), c_void_p, since=13000)
def context_get_device(device, handle=None):
    device[0] = given_or_current(handle).ordinal


@entry_point("cuCtxSynchronize", since=2000, until=13000)
@entry_point("cuCtxSynchronize", c_void_p, since=13000)
def context_synchronize(handle=None):
    context = given_or_current(handle)
    for stream in context.streams:
        stream.refuse_capture()
    context.wait_for(*(stream.end for stream in context.streams))


@entry_point("cuCtxEnablePeerAccess", c_void_p, c_uint, since=4000)
def context_enable_peer_access(handle, flags):
    context, peer = machine.current_context(), machine.context(handle)
    require(flags == 0)
    require(peer is not context, Status.INVALID_CONTEXT)
    require(can_be_peers(context, peer), Status.PEER_ACCESS_UNSUPPORTED)
    require(peer not in context.peers, Status.PEER_ACCESS_ALREADY_ENABLED)
    context.peers.add(peer)


@entry_point("cuCtxDisablePeerAccess", c_void_p, since=4000)
def context_disable_peer_access(handle):
    context, peer = machine.current_context(), machine.context(handle)
    require(peer in context.peers, Status.PEER_ACCESS_NOT_ENABLED)
    context.peers.remove(peer)


@entry_point("cuProfilerStart", since=4000)
@entry_point("cuProfilerStop", since=4000)
def profiler_start_or_stop():
    machine.current_context()
