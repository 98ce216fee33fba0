"""Frames: a length, a kind and a body, on descriptors that nothing else in the process uses."""

from __future__ import annotations

import fcntl
import os
import struct
from contextlib import suppress

VERSION = 1
MAX_BODY_BYTES = 1 << 30
HEADER = struct.Struct("<Ic")
WRITE_PLACE = struct.Struct("<qq")

Body = bytes | memoryview

_PIPE_BYTES = 256 << 10
_JOINED_BYTES = 4096
_WRITE_PIECE_BYTES = 1 << 20
_REQUEST_KINDS = frozenset(bytes([kind]) for kind in b"GCILORWX")


class ProtocolError(Exception):
    """The client has sent what no client may send. It ends the session."""


class Channel:
    """Takes standard input and output over. Input then leads nowhere, and output to stderr."""

    def __init__(self) -> None:
        for descriptor in range(3):  # A host may have closed its stderr.
            try:
                os.fstat(descriptor)
            except OSError:
                os.open(os.devnull, os.O_RDWR)
        self.requests, self._replies = os.dup(0), os.dup(1)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        for descriptor in (self.requests, self._replies):
            os.set_blocking(descriptor, True)
            with suppress(OSError):  # It is a socket, or the user is at a limit.
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._reader = open(self.requests, "rb")  # noqa: SIM115 (for the life of the process)
        self._scratch = memoryview(bytearray(WRITE_PLACE.size + _WRITE_PIECE_BYTES))
        self._unread_write_bytes = 0

    def greet(self) -> None:
        self.write(struct.pack("<8sII", b"grkernel", VERSION, os.getpid()))

    def receive(self) -> tuple[bytes, Body]:
        """The next frame's kind and body. That of a write is valid until the next call.

        A long write comes as several short ones, since fresh pages would halve a copy's speed.
        """
        if self._unread_write_bytes:
            memory, start = WRITE_PLACE.unpack_from(self._scratch)
            WRITE_PLACE.pack_into(self._scratch, 0, memory, start + _WRITE_PIECE_BYTES)
            return b"W", self._read_piece(WRITE_PLACE.size, self._unread_write_bytes)
        header = self._reader.read(5)
        if len(header) < 5:
            raise ConnectionError
        size, kind = HEADER.unpack(header)
        if kind not in _REQUEST_KINDS or size > MAX_BODY_BYTES:
            if kind == b"Q":
                raise ConnectionError
            raise ProtocolError(
                f"expected a request of at most {MAX_BODY_BYTES} bytes, got a frame of kind "
                f"{kind!r} and {size} bytes"
            )
        if kind == b"W":
            return kind, self._read_piece(0, size)
        body = self._reader.read(size)
        if len(body) < size:
            raise ConnectionError
        return kind, body

    def _read_piece(self, at: int, size: int) -> memoryview:
        room = self._scratch[at : at + size]
        if self._reader.readinto(room) < len(room):
            raise ConnectionError
        self._unread_write_bytes = size - len(room)
        return self._scratch[: at + len(room)]

    def send(self, kind: bytes, body: Body) -> None:
        header = HEADER.pack(len(body), kind)
        if len(body) < _JOINED_BYTES - HEADER.size:
            self.write(header + body)
        else:
            written = os.writev(self._replies, (header, body))
            self.write(header[written:])
            self.write(memoryview(body)[max(written - HEADER.size, 0) :])

    def write(self, data: Body) -> None:
        while data:
            written = os.write(self._replies, data)
            if written == len(data):
                return
            data = memoryview(data)[written:]
