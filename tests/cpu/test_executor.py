"""Launches among threads, signals and forks, and the cache of machine code."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import grkernel as cu
from grkernel.devices.cpu.executor import stall

COUNT_UP = """
__global__ void count(int* a, int rounds) {
  __shared__ int s[64];
  int* own = a + blockIdx.x * 64 + threadIdx.x;
  s[threadIdx.x] = *own;
  for (int i = 0; i < rounds; i++) { __syncthreads(); s[(threadIdx.x + i) % 64]++; }
  __syncthreads();
  *own = s[threadIdx.x];
}"""


def test_threads_share_a_launcher():
    launcher = cu.buildkernel(COUNT_UP)(100, 64)

    def total(rounds):
        a = cu.DeviceArray("int", 6400)
        for _ in range(20):
            launcher(a, rounds)
        return np.unique(a).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, [1, 50, 300, 7])) == [[20], [1000], [6000], [140]]


@pytest.mark.parametrize(
    "loop", ["while (*a == 0) {}", "for (unsigned x = 1; x; x += 2) a[1] = x;", ""]
)
def test_interrupt_stops_an_endless_launch(run_python, loop):
    source = f"__global__ void f(volatile int* a, int go) {{ if (go) {{ {loop} }} a[2] = 9; }}"
    result = run_python(f"""
        import signal, grkernel as cu
        kernel = cu.buildkernel({source!r})
        a = cu.DeviceArray("int", 3)
        kernel(1, 32)(a, 0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            kernel((2**31 - 1, 65535), 32)(a, 1)
        except KeyboardInterrupt:
            a[2] = 0
            kernel(1, 32)(a, 0)
            print("interrupted", a[2])
    """)
    assert (result.stdout, result.stderr) == ("interrupted 9\n", "")


def test_forked_child_runs_long_launches(run_python):
    result = run_python(f"""
        import os, grkernel as cu
        launcher, a = cu.buildkernel({COUNT_UP!r})(500, 64), cu.DeviceArray("int", 500 * 64)
        launcher(a, 500)
        if os.fork() == 0:
            launcher(a, 500)
            print(set(a), flush=True)
            os._exit(0)
        os.wait()
        print(set(a))
    """)
    assert result.stdout.split() == ["{1000}", "{500}"]


def test_second_process_translates_nothing(run_python, tmp_path):
    code = f"""
        import sys, grkernel as cu
        a = cu.DeviceArray("int", 64)
        cu.buildkernel({COUNT_UP!r})(1, 64)(a, 3)
        print(a[9], "grkernel.devices.cpu.translate" in sys.modules)
    """
    outputs = [run_python(code, {"GRKERNEL_CACHE_DIR": tmp_path}).stdout for _ in range(2)]
    assert outputs == ["3 True\n", "3 False\n"]


def test_code_loads_when_free_address_space_is_scattered(run_python):
    """Code and its constants must stay within 2 GiB of each other."""
    result = run_python("""
        import ctypes, mmap
        from grkernel.devices.cpu.executor import jit
        text = "define double @f(double %x) { %y = fadd double %x, 2.5 ret double %y }"
        code, kept, holes = jit.compile_ir(text, jit.host_processor()), [], []
        for _ in range(100):
            holes.append(mmap.mmap(-1, 1))
            kept += [mmap.mmap(-1, 1, mmap.MAP_PRIVATE) for _ in range(30)]
            kept.append(mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE, prot=0))
        holes.clear()
        libraries = [jit.ObjectCode(code, {}, ["f"]) for _ in range(200)]
        function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
        print({function(library.addresses["f"])(1) for library in libraries})
    """)
    assert (result.stdout, result.stderr) == ("{3.5}\n", "")


GRID_BARRIER = """
__global__ void meet(int* arrived, int* spins) {
  if (threadIdx.x == 0) {
    int count = 0;
    atomicAdd(arrived, 1);
    while (*(volatile int*)arrived < gridDim.x) count++;
    *spins = count;
  }
  __syncthreads();
}"""


@pytest.mark.parametrize(("threads", "most"), [(32, 1024), (1024, 108 * 2)])
def test_blocks_that_wait_for_each_other_must_all_fit(threads, most, monkeypatch):
    """An A100 has 108 multiprocessors, of 2,048 threads each."""
    kernel, counts = cu.buildkernel(GRID_BARRIER), cu.DeviceArray("int", 2)
    kernel(most, threads)(counts[:1], counts[1:])
    assert counts[0] == most
    counts[0] = 0
    monkeypatch.setattr(stall, "_CROWDED_SECONDS", 0.1)
    with pytest.raises(cu.KernelFault, match=f"other 76 cannot start.*At most {most:,} blocks"):
        kernel(most + 76, threads)(counts[:1], counts[1:])


@pytest.mark.parametrize(
    "place",
    [
        "grkernel/compiler/nvrtc.py:<module>",
        "grkernel/compiler/nvrtc_calls.py:compile",
        "grkernel/devices/cpu/translate.py:<module>",
        "llvmlite/binding/targets.py:emit_object",
        "grkernel/devices/cpu/executor/mallocs.py:serve_malloc",
    ],
)
def test_fork_while_another_thread_is_busy(run_python, tmp_path, place):
    code = f"""
        import os, signal, sys, threading, grkernel as cu
        source = "__global__ void f(int* a) {{ int* volatile p = new int(7); *a = *p; delete p; }}"
        there = threading.Event()

        def watch(frame, event, _):
            if f"{{frame.f_code.co_filename}}:{{frame.f_code.co_name}}".endswith({place!r}):
                there.set()

        def work():
            a = cu.DeviceArray("int", 1)
            cu.buildkernel(source)(20, 32)(a)
            os.write(1, b"%d " % a[0])

        threading.setprofile(watch)
        threading.Thread(target=work).start()
        there.wait()
        if os.fork() == 0:
            signal.alarm(60)
            work()
            os._exit(0)
        os.wait()
    """
    assert run_python(code, {"GRKERNEL_CACHE_DIR": tmp_path}).stdout == "7 7 "


def test_fork_while_another_thread_instantiates_the_same_template(run_python, tmp_path):
    code = """
        import os, signal, threading, grkernel as cu
        kernel = cu.buildkernel("template <class T> __global__ void f(T* a) { *a = 7; }")
        a, there = cu.DeviceArray("int", 1), threading.Event()
        threading.setprofile(lambda frame, *_: frame.f_code.co_name == "_compile" and there.set())
        threading.Thread(target=lambda: kernel(1, 1)(cu.DeviceArray("int", 1))).start()
        there.wait()
        if os.fork() == 0:
            signal.alarm(60)
            kernel(1, 1)(a)
            os._exit(a[0])
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(code, {"GRKERNEL_CACHE_DIR": tmp_path}).stdout == "7\n"
