"""Makes the engine write its code for another kind of x86-64 processor, and run it on this one."""

from contextlib import contextmanager
from unittest import mock

from grkernel.devices.cpu.executor import jit
from grkernel.devices.cpu.variant import Processor

FEATURES = {
    "AVX": "+avx,+fma,+f16c",
    "AVX2": "+avx2,+fma,+f16c",
    "AVX-512": "+avx512f,+avx512bw",
}


def _has(kind):
    return set(FEATURES[kind].split(",")) <= set(jit.host_processor().features.split(","))


def can_run(kind):
    """The IR for AVX-512 is portable, so with AVX2 all is tested but LLVM's own part."""
    return _has("AVX2" if kind == "AVX-512" else kind)


@contextmanager
def written_for(kind):
    """None means this processor, whatever it is."""
    host, compile_ir = jit.host_processor(), jit.compile_ir
    if kind in (None, next(filter(_has, reversed(FEATURES)), None)):
        yield
        return
    other = Processor(host.triple, "x86-64", FEATURES[kind])
    target = other if _has(kind) else host

    def compile_here(text, processor, *effort):
        return compile_ir(text, target, *effort)

    with mock.patch.multiple(jit, host_processor=lambda: other, compile_ir=compile_here):
        yield
