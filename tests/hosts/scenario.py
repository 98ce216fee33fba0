"""What every client must do, in Python. Each translation prints exactly what this prints.

The one argument names a part. Indices count from 0 here, and R adds 1. A translation's `main` also
catches its ConnectionError: it prints `ConnectionError: message`, and exits with status 3.
"""

import gc
import sys
from pathlib import Path

import numpy as np

import grkernel as cu

SOURCE = Path("kernels.cu").read_text()
MANY = 300_000  # ints that take many pages, and two writes


def show(label, *values):
    """Numbers are whole, and are printed without a point."""
    print(label, *(int(value) for value in values))


def refused(action, *, with_message=True):
    try:
        action()
    except (cu.GrKernelError, IndexError) as error:
        print(type(error).__name__ + (f": {error}" if with_message else ""))
    else:
        print("no error")


def conformance():
    inc = cu.buildkernel(SOURCE, "inc", "pointer, sint32")
    a = cu.DeviceArray("int", 100)
    for i in range(len(a)):
        a[i] = i
    inc(1, 128)(a, 100)
    show("sum", sum(a))

    # Stores and cached loads, around launches.
    a[0] = -7
    inc(1, 128)(a, 100)
    a[1] = a[0]
    inc(1, 128)(a, 100)
    show("launches", a[0], a[1], a[2], inc.launchCount)

    view = a[2:9:3]
    view[1] = 500
    a[8] = 800
    show("view", len(view), *view, a[5])

    number = cu.buildkernel(SOURCE, "number")
    for label, matrix in [
        ("rows", cu.eval("float[2][3]")),
        ("columns", cu.DeviceArray("float", 2, 3, "F")),
    ]:
        matrix[1][0] = 100.5
        number(1, (3, 2))(matrix, 0.5)
        show(label, *(2 * matrix[i][j] for i in range(2) for j in range(3)))

    wide = cu.DeviceArray("long", 2)
    wide[0] = 9223372036854775807
    cu.buildkernel(SOURCE, "add_wide")(1, 1)(wide, -9007199254740993, 18446744073709551613)
    show("wide", wide[0], wide[1])

    many = cu.DeviceArray("int", MANY)
    many[5] = 1
    many.copyFrom(np.arange(MANY, dtype=np.int32))
    for i in range(0, MANY, 4099):
        many[i] = many[i] + 1
    inc.over(MANY)(many, MANY)
    many[MANY - 1] = 0
    many.copyTo(copied := np.zeros(MANY, np.int32))
    show("copies", many[5], copied[4099], copied[MANY - 1], copied.sum(dtype=np.int64))

    say = cu.buildkernel(SOURCE, "say")
    print("host 1")
    say(1, 1)(2)
    cu.synchronize()
    print("host 3")
    show(", result", cu.bind("./host.so", "twice(n: sint32): sint32")(4))

    cu.bindkernel("inc.cubin", "inc(a: inout pointer sint32, n: sint32)")(1, 1)(a, 1)
    cu.bindall("mine", "inc.cubin", "inc.nidl")
    cu.mine.inc(1, 1)(a, 1)
    show("bound", a[0])

    alpha, x, y = (cu.DeviceArray("float", size) for size in (1, 2, 2))
    alpha[0], x[0], x[1], y[1] = 2, 3, 4, 10
    cu.BLAS.cublasSaxpy(2, alpha, x, 1, y, 1)
    show("saxpy", *y)

    device = cu.getdevice(0)
    show("devices", len(cu.getdevices()) > 0, device.id, device.properties.warpSize)

    cu.buildkernel(SOURCE, "inc", "pointer, uint64")  # It warns, on standard error.
    refused(lambda: a.__setitem__(3, 2147483648))
    refused(lambda: a.__setitem__(3, 0.5))
    refused(lambda: x.__setitem__(0, 1e39))
    show("unchanged", a[3], x[0])
    refused(lambda: a[100], with_message=False)
    refused(lambda: inc(1, 2048)(a, 100))
    refused(lambda: number(1, 1)(a, 0.5))
    refused(lambda: cu.buildkernel(SOURCE, "inc(a: pointer sint32"))
    refused(lambda: cu.buildkernel("__global__ void f() { é; }"))
    a[0] = 1
    a.free()
    refused(lambda: view.__setitem__(0, 1))
    refused(lambda: (inc(1, 1)(None, 1), cu.synchronize()), with_message=False)


def start():
    show("started", len(cu.DeviceArray("int", 3)))


def crash():
    cu.bind("./host.so", "crash(): void")()


def spin():
    """A translation first makes Ctrl-C something that its process survives."""
    kernel, a = cu.buildkernel(SOURCE, "spin"), cu.DeviceArray("int", 2)
    kernel(1, 1)(a, 0)
    print("spinning", flush=True)
    try:
        kernel(1, 1)(a, 1)
    except KeyboardInterrupt:
        show("interrupted", a[1] != 0)


def collect():
    """Arrays that are dropped without `free`. The test looks at the runtime at each pause."""
    start()
    sys.stdout.flush()
    sys.stdin.readline()
    for _ in range(32):
        cu.DeviceArray("char", 64 << 20)[0] = 1
    gc.collect()
    cu.synchronize()
    print("collected", flush=True)
    sys.stdin.readline()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
