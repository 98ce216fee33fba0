"""The runtime's side of docs/protocol.md, through a client that is written from that page."""

import os
import signal
import socket
import struct
import subprocess
import sys
from collections import namedtuple
from contextlib import contextmanager

import numpy as np
import pytest

from tests.hosts import processes

pytestmark = pytest.mark.cpu_only

Object = namedtuple("Object", "handle kind traits")
Array = namedtuple("Array", "handle type shape order memory offset strides dense")
CU = Object(0, "", "")
COMMAND = [sys.executable, "-P", "-m", "grkernel.bridge"]


class Failure(Exception):
    pass


def counted(tag, count):
    return tag + struct.pack("<I", count)


def frame(kind, body):
    return struct.pack("<Ic", len(body), kind) + body


def encoded(*values):
    """Bytes stand for themselves."""
    result = b""
    for value in values:
        if isinstance(value, (Object, Array)):
            result += counted(b"h", value.handle)
        elif isinstance(value, list):
            result += counted(b"l", len(value)) + encoded(*value)
        elif isinstance(value, str):
            result += counted(b"s", len(value.encode())) + value.encode()
        else:
            result += value if isinstance(value, bytes) else struct.pack("<cq", b"i", value)
    return result


def decoded(data):
    def take(size):
        taken, data[:size] = bytes(data[:size]), b""
        return taken

    def number(layout):
        return struct.unpack(layout, take(struct.calcsize(layout)))[0]

    def host_array():
        dtype, order, shape = (decoded(data) for _ in range(3))
        return np.frombuffer(take(number("<I")), dtype).reshape(shape, order=order)

    tag = take(1).decode()
    return {
        "N": lambda: None,
        "T": lambda: True,
        "F": lambda: False,
        "S": lambda: "itself",
        "i": lambda: number("<q"),
        "d": lambda: number("<d"),
        "c": lambda: complex(number("<d"), number("<d")),
        "n": lambda: ("digits", take(number("<I")).decode()),
        "s": lambda: take(number("<I")).decode(),
        "l": lambda: [decoded(data) for _ in range(number("<I"))],
        "m": lambda: {decoded(data): decoded(data) for _ in range(number("<I"))},
        "a": host_array,
        "o": lambda: Object(*decoded(data)),
        "v": lambda: Array(*decoded(data)),
    }[tag]()


class Client:
    def __init__(self, process):
        self.process = process
        self.printed = b""
        assert process.stdout.read(16) == struct.pack("<8sII", b"grkernel", 1, process.pid)

    def send(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def receive(self):
        size, kind = struct.unpack("<Ic", self.process.stdout.read(5))
        return kind, bytearray(self.process.stdout.read(size))

    def reply(self):
        while (received := self.receive())[0] == b"p":
            self.printed += received[1]
        kind, body = received
        if kind == b"e":
            raise Failure(decoded(body), decoded(body), decoded(body))
        return body if kind == b"b" else decoded(body)

    def ask(self, kind, *values):
        self.send(frame(kind, encoded(*values)))
        return self.reply()

    def refusal(self, kind, *values):
        with pytest.raises(Failure) as caught:
            self.ask(kind, *values)
        return caught.value.args


@pytest.fixture(scope="module")
def connect(workplace, environment):
    @contextmanager
    def connect():
        with processes.started([*COMMAND, "1"], workplace, environment, text=False) as process:
            yield Client(process)

    return connect


@pytest.fixture(scope="module")
def client(connect):
    with connect() as client:
        yield client


def test_another_version_is_told_ours(environment):
    result = subprocess.run([*COMMAND, "2"], input=b"", capture_output=True, env=environment)
    assert (result.stdout[:12], result.returncode) == (b"grkernel\1\0\0\0", 2)


def test_a_socket_pair_serves_as_the_pipes(environment):
    ours, theirs = socket.socketpair()
    ends = {"stdin": theirs, "stdout": theirs}
    with ours, theirs, processes.started([*COMMAND, "1"], None, environment, **ends) as child:
        ours.sendall(frame(b"G", encoded(CU, "CU")))
        assert ours.recv(22, socket.MSG_WAITALL)[16:] == frame(b"r", b"S")
        ours.shutdown(socket.SHUT_WR)
        assert child.wait() == 0


def test_private_members_are_refused(client):
    function = client.ask(b"G", CU, "buildkernel")
    array = client.ask(b"I", CU, "DeviceArray", "int", 1)
    scope = client.ask(b"I", CU, "check", "all")
    for owner, name in [
        (CU, "__class__"),
        (CU, "runtime"),
        (CU, "_members"),
        (function, "__globals__"),
        (array, "_storage"),
        (scope, "gen"),
        ("{0.__class__}", "format"),
    ]:
        assert "AttributeError" in client.refusal(b"G", owner, name)[0], name
    assert "AttributeError" in client.refusal(b"O", "item", CU, "_members")[0]
    assert "SignatureError" in client.refusal(b"I", CU, "eval", '__import__("os")')[0]
    for owner in (array, client.ask(b"G", CU, "DeviceArray")):
        assert "UnsupportedError" in client.refusal(b"G", owner, "view")[0]
    mro = client.ask(b"G", client.ask(b"G", CU, "DeviceArray"), "mro")
    assert "cannot be called" in client.refusal(b"C", mro)[1]


def test_members_lead_only_to_our_own_objects(client):
    """Any other object would come with no traits, and no members."""
    kernel = client.ask(b"I", CU, "buildkernel", "__global__ void f() {}")
    found = [CU, kernel, client.ask(b"C", kernel, 1, 1), client.ask(b"I", CU, "device")]
    found += [client.ask(b"I", CU, "DeviceArray", "int", 1), client.ask(b"I", CU, "Stream")]
    seen, foreign = set(), set()
    for owner in found:
        for name in client.ask(b"O", "members", owner):
            if (place := (owner[1], name)) in seen:
                continue
            seen.add(place)
            try:
                member = client.ask(b"G", owner, name)
            except Failure:
                continue
            if isinstance(member, Object):
                found.append(member)
                if member.kind in ("module", "builtin_function_or_method", "frame", "code"):
                    foreign.add(place)
    assert len(seen) > 150
    assert not foreign


def test_results_that_clients_cannot_hold_come_in_plainer_forms(client):
    def array(items, dtype):
        return client.ask(b"I", CU, "array", items, dtype)

    wide = array([2**53 - 1, -(2**53)], "long")
    assert client.ask(b"I", wide, "tolist") == [2**53 - 1, ("digits", str(-(2**53)))]
    assert client.ask(b"O", "item", array([3], "complex64"), 0) == 3 + 0j
    for items, dtype, expected in [
        ([3], "half", [3]),
        ([3], "bfloat16", [3]),
        ([3], "float8_e5m2", [3]),
        ([[1, 2]], "fp8x2_e4m3", [[1, 2]]),
        ([3], "complex64", [[3, 0]]),
        ([[1, 2]], "float2", [[1, 2]]),
    ]:
        made = array(items, dtype)
        assert made.memory is None
        values = client.ask(b"I", made, "numpy")
        assert (values.dtype, values.tolist()) == (np.float32, expected)
    matrix = client.ask(b"I", CU, "array", [[1, 2], [3, 4]], "int", "F")
    assert client.ask(b"I", matrix, "numpy").tolist() == [[1, 2], [3, 4]]


def test_a_memory_is_paged_as_one_type_only(client):
    records = client.ask(b"I", CU, "DeviceArray", "i4,f4,i4", 3)
    first, second, third = (client.ask(b"O", "item", records, f"f{n}") for n in range(3))
    assert (third.memory, third.offset, third.strides) == (first.memory, 2, [3])
    assert (records.memory, second.memory) == (None, None)


def test_a_long_write_arrives_whole(client):
    data = np.random.default_rng(8).bytes((2 << 20) + 5)
    array = client.ask(b"I", CU, "DeviceArray", "char", len(data) + 3)
    client.send(frame(b"W", struct.pack("<qq", array.memory, 3) + data))
    assert client.ask(b"R", struct.pack("<qqq", array.memory, 0, 1 << 30)) == bytes(3) + data


def test_q_ends_a_runtime_whose_input_stays_open(connect):
    with connect() as client:
        client.send(frame(b"Q", b""))
        assert client.process.wait() == 0


def test_a_released_handle_is_an_error_and_a_late_write_is_dropped(client):
    array = client.ask(b"I", CU, "DeviceArray", "int", 1)
    client.send(frame(b"X", struct.pack("<III", array.handle, array.handle, 0)))
    client.send(frame(b"W", struct.pack("<qqi", array.memory, 0, 7)))
    assert client.ask(b"R", struct.pack("<qqq", array.memory, 0, 4)) is None
    assert "released" in client.refusal(b"G", array, "size")[1]
    assert client.ask(b"G", CU, "CU") == "itself"


def test_a_compile_error_has_its_log(client):
    names, message, details = client.refusal(b"I", CU, "buildkernel", "oops")
    assert names == ["CompileError", "GrKernelError", "Exception"]
    assert "oops" in message
    assert "oops" in details["log"]


def test_source_in_latin_1_builds(client):
    source = "// café\n__global__ void g() {}".encode("latin-1")
    kernel = client.ask(b"I", CU, "buildkernel", counted(b"s", len(source)) + source)
    assert client.ask(b"G", kernel, "name") == "g"


def test_bad_values_leave_the_session_working(client):
    for value, word in [
        (counted(b"l", 1) * 1000 + b"N", "nested"),
        (counted(b"n", 3) + b"1e3", "digits"),
        (counted(b"n", 5000) + b"1" * 5000, "digits"),
    ]:
        assert word in client.refusal(b"I", CU, "array", value)[1]
    assert "UnsupportedError" in client.refusal(b"O", "from the future", CU)[0]


def test_a_read_only_array_is_refused_where_it_would_be_written(client):
    kernel = client.ask(b"I", CU, "buildkernel", "__global__ void f(int* a) { *a = 1; }")
    array = b"a" + encoded("int32", "C", [1]) + struct.pack("<Ii", 4, 0)
    assert "read-only" in client.refusal(b"L", kernel, [1, 1], array)[1]


def test_more_output_than_a_pipe_holds_comes_whole_and_first(client):
    flood = client.ask(b"I", CU, "bind", "./host.so", "flood(lines: sint32): void")
    client.printed = b""
    client.ask(b"C", flood, 100_000)
    assert client.printed.decode().split() == [str(n) for n in range(100_000)]


@pytest.mark.parametrize(
    "data",
    [
        b"GET / HTTP/1.0\n",
        struct.pack("<Ic", 2**30 + 1, b"C"),
        frame(b"C", b""),
        frame(b"C", b"?"),
        frame(b"C", counted(b"l", 2**32 - 1) + b"N"),
        frame(b"C", b"a" + encoded("object", "C", [1]) + counted(b"", 8) + bytes(8)),
        frame(b"R", struct.pack("<qqq", 0, 0, -1)),
    ],
    ids=range(7),
)
def test_a_malformed_frame_ends_the_session(connect, data):
    with connect() as client:
        client.send(data)
        with pytest.raises(Failure, match="ProtocolError"):
            client.reply()
        assert client.process.wait() == 2


def test_a_second_ctrl_c_ends_a_function_that_never_returns(connect):
    with connect() as client:
        client.process.send_signal(signal.SIGINT)  # Between requests, it changes nothing.
        stick = client.ask(b"I", CU, "bind", "./host.so", "stick(): void")
        client.send(frame(b"C", encoded(stick)))
        assert client.receive() == (b"p", b"stuck\n")
        processes.wait_until(
            lambda: client.process.send_signal(signal.SIGINT) or client.process.poll() is not None
        )
        assert client.process.returncode == 130


def test_the_runtime_ends_with_its_parent_though_the_pipe_stays_open(environment):
    shell = ["sh", "-c", 'exec 3<&0; "$@" <&3 & wait', "sh", *COMMAND, "1"]
    with processes.started(shell, os.curdir, environment, text=False) as host:
        runtime = struct.unpack("<8sII", host.stdout.read(16))[2]
        host.kill()
        processes.wait_until(lambda: processes.status(runtime) is None)


@pytest.mark.parametrize("kind", [b"L", b"C"])
def test_repeated_launches_are_served_as_the_first_is(client, kind):
    source = """__global__ void f(double* a, double x, bool is_loud) {
        if (is_loud) printf("%g ", x);
        if (threadIdx.x + threadIdx.y == 0) *a = x * blockDim.x * blockDim.y;
    }"""
    kernel = client.ask(b"I", CU, "buildkernel", source)
    first, second = (client.ask(b"I", CU, "DeviceArray", "double", 1) for _ in range(2))

    def launch(block, *arguments):
        head = [kernel, [1, block]] if kind == b"L" else [client.ask(b"C", kernel, 1, block)]
        return client.ask(kind, *head, *arguments)

    client.printed = b""
    for n in range(1, 9):  # Requests of one size, with other handles, numbers and tags.
        for array, x, sent in [(first, n, n), (second, n / 4, struct.pack("<cd", b"d", n / 4))]:
            assert launch([n, 2], array, sent, b"F") == (None if kind == b"L" else "itself")
            assert client.ask(b"O", "item", array, 0) == x * n * 2
        launch([n, 2], first, n, b"T")
        assert client.printed.split() == [b"%d" % m for m in range(1, n + 1) for _ in range(2 * m)]
    client.send(frame(b"X", struct.pack("<I", second.handle)))
    for block, array, words in [
        ([1, 2], second, "released"),
        ([1, 2], kernel, "f: "),
        ([1024, 2], first, "LaunchError"),
    ]:
        with pytest.raises(Failure, match=words):
            launch(block, array, 1, b"F")
    assert "cannot be called" in client.refusal(b"C", first, first, 1, b"F")[1]


def test_a_repeated_launch_keeps_its_nested_lists_apart(client):
    source = """__global__ void f(int* a, int2 by, int* none, int last) {
        if (!blockIdx.y) *a = by.x * 1000 + by.y * 100 + last * 10 + gridDim.y + (none != nullptr);
    }"""
    kernel = client.ask(b"I", CU, "buildkernel", source)
    array = client.ask(b"I", CU, "DeviceArray", "int", 1)
    for n in range(1, 4):
        client.ask(b"L", kernel, [[1, n], [1, 1]], array, [n + 1, n + 2], b"N", n + 3)
        assert client.ask(b"O", "item", array, 0) == int(f"{n + 1}{n + 2}{n + 3}{n}")
