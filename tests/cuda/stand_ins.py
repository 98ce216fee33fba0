"""The few names of PyTorch and CuPy that the tests use, on the driver API, for the simulator.

Both libraries need the CUDA runtime, which the simulator cannot host. These follow their sources in
what matters to grkernel: streams, devices, capture, and the rules of their exports.
"""

import contextlib
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver

from grkernel.data import dlpack
from grkernel.runtime.interop.foreign import HostBytes
from tests.cuda import other_library
from tests.cuda.other_library import LEGACY_STREAM, checked

_entered_streams = []


def _current_stream():
    return _entered_streams[-1].ptr if _entered_streams else 0


def _is_capturing():
    return bool(_current_stream() and checked(driver.cuStreamIsCapturing(_current_stream())))


def _current_device():
    """As the CUDA runtime does, it takes the GPU of whichever context is current."""
    if not other_library.current_context():
        other_library.use_gpu()
    return int(checked(driver.cuCtxGetDevice()))


@contextlib.contextmanager
def _on_device(device):
    before = _current_device()
    other_library.use_gpu(getattr(device, "index", device))
    try:
        yield
    finally:
        other_library.use_gpu(before)


def _synchronize():
    _current_device()
    checked(driver.cuCtxSynchronize())


class Array:
    """One dimension of int32."""

    def __init__(self, length, address=None, owner=None):
        self.length, self.owner = length, owner
        self.address = address or int(checked(driver.cuMemAlloc(4 * length)))
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        index = checked(driver.cuPointerGetAttribute(ordinal, self.address))
        self.device = SimpleNamespace(index=index)

    @classmethod
    def zeros(cls, length, dtype, device=None):
        with _on_device(int(device[5:]) if ":" in (device or "") else _current_device()):
            array = cls(length)
        array.fill(0)
        return array

    @classmethod
    def from_dlpack(cls, producer):
        capsule = producer.__dlpack__(stream=_current_stream() or LEGACY_STREAM)
        tensor, _ = dlpack._open(capsule)
        return cls(tensor.shape[0], tensor.data + tensor.byte_offset, capsule)

    @classmethod
    def from_interface(cls, producer):
        interface = producer.__cuda_array_interface__
        checked(driver.cuStreamSynchronize(interface["stream"]))
        return cls(interface["shape"][0], interface["data"][0], producer)

    def fill(self, value):
        with _on_device(self.device):
            checked(driver.cuMemsetD32Async(self.address, value, self.length, _current_stream()))

    def tolist(self):
        out, stream = np.empty(self.length, np.int32), _current_stream()
        with _on_device(self.device):
            checked(driver.cuMemcpyDtoHAsync(out.ctypes.data, self.address, out.nbytes, stream))
            checked(driver.cuStreamSynchronize(stream))
        return out.tolist()

    def __dlpack_device__(self):
        return 2, self.device.index

    def __dlpack__(self, *, stream, max_version=None):
        assert stream in (dlpack.NO_ORDERING, _current_stream() or LEGACY_STREAM)
        shown = np.asarray(HostBytes(self.address, 4 * self.length, False, self)).view(np.int32)
        capsule = shown.__dlpack__()
        dlpack.relabel(capsule, self.__dlpack_device__(), shown.dtype, is_copy=False)
        return capsule


class Tensor(Array):
    _version, dtype, itemsize, is_cuda, requires_grad = 0, np.int32, 4, True, False

    def get_device(self):
        return self.device.index

    def is_contiguous(self):
        return True

    def is_neg(self):
        return False

    def storage_offset(self):
        return 0

    def untyped_storage(self):
        return SimpleNamespace(nbytes=lambda: self.nbytes)

    @property
    def nbytes(self):
        return self.length * self.itemsize

    def fill_(self, value):
        self._version += 1
        self.fill(value)

    def data_ptr(self):
        return self.address

    def __dlpack__(self, **options):
        if self.device.index != _current_device():
            raise BufferError("Can't export tensors on a different CUDA device index")
        return super().__dlpack__(**options)


class CupyArray(Array):
    @property
    def __cuda_array_interface__(self):
        return {
            "version": 3,
            "shape": (self.length,),
            "typestr": "<i4",
            "data": (self.address, False),
            "stream": _current_stream() or LEGACY_STREAM,
        }


class Stream:
    def __init__(self, non_blocking=True, handle=None):
        _current_device()
        self.ptr = self.cuda_stream = handle or other_library.side_stream()

    def __enter__(self):
        _entered_streams.append(self)
        return self

    def __exit__(self, *exception):
        _entered_streams.pop()

    def begin_capture(self):
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
        checked(driver.cuStreamBeginCapture(self.ptr, mode))

    def end_capture(self, graph=None):
        graph, recorded = graph or Graph(), checked(driver.cuStreamEndCapture(self.ptr))
        graph.executable = checked(driver.cuGraphInstantiate(recorded, 0))
        checked(driver.cuGraphDestroy(recorded))
        return graph


class Graph:
    executable = None

    def replay(self):
        checked(driver.cuGraphLaunch(self.executable, _current_stream()))

    launch = replay

    def __del__(self):
        if self.executable is not None:
            driver.cuGraphExecDestroy(self.executable)


@contextlib.contextmanager
def _capturing(graph, stream=None):
    _synchronize()
    with stream or Stream() as stream:
        stream.begin_capture()
        try:
            yield
        finally:
            stream.end_capture(graph)


def _increment_version(tensors):
    for tensor in tensors:
        tensor._version += 1


torch = SimpleNamespace(
    _C=SimpleNamespace(
        _cuda_getCurrentRawStream=lambda index: _current_stream(),
        _increment_version=_increment_version,
        _is_tracing=lambda: False,
        _len_torch_dispatch_stack=lambda: 0,
    ),
    autograd=SimpleNamespace(forward_ad=SimpleNamespace(_current_level=-1)),
    is_grad_enabled=lambda: True,
    nn=SimpleNamespace(Parameter=Tensor),
    Tensor=Tensor,
    int32=np.int32,
    zeros=Tensor.zeros,
    from_dlpack=Tensor.from_dlpack,
    cuda=SimpleNamespace(
        CUDAGraph=Graph,
        ExternalStream=lambda handle: Stream(handle=handle),
        Stream=Stream,
        current_stream=lambda device=None: SimpleNamespace(cuda_stream=_current_stream()),
        device=_on_device,
        graph=_capturing,
        is_current_stream_capturing=_is_capturing,
        is_initialized=lambda: True,
        stream=lambda stream: stream,
        synchronize=_synchronize,
    ),
)
cupy = SimpleNamespace(
    zeros=CupyArray.zeros,
    asarray=CupyArray.from_interface,
    from_dlpack=CupyArray.from_dlpack,
    cuda=SimpleNamespace(
        Stream=Stream,
        get_current_stream=lambda: SimpleNamespace(ptr=_current_stream()),
        runtime=SimpleNamespace(deviceSynchronize=_synchronize),
    ),
)
