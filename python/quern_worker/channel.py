"""The worker's end of the messages that proto/python_worker.proto describes."""

from __future__ import annotations

import ctypes
import functools
import json
import os
import socket
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from quern_worker.tensors import Tensor, deserialize_bytes_tensor, dtype_of, serialize_byte_tensor

Message = dict[str, Any]
JSON_PLACE = struct.Struct("<qq")
MOST_REUSED_BYTES = 16 << 20
ORDERS, NOTICES = 3, 4


_LIBC = ctypes.CDLL(None, use_errno=True)


def _new_shared_file() -> int:
    """Conda's builds of Python lack os.memfd_create."""
    close_on_exec = 1
    descriptor: int = _LIBC.memfd_create(b"quern", close_on_exec)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "cannot create shared memory")
    return descriptor


class Incoming:
    """A context manager. Protobuf's JSON leaves defaults out, and has large integers as text."""

    def __init__(self, descriptor: int, begin: int, end: int) -> None:
        self._descriptor = descriptor
        self.message: Message = json.loads(os.pread(descriptor, end - begin, begin))

    def __enter__(self) -> Incoming:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def tensors(self, entries: Iterable[Message]) -> list[Tensor]:
        return [self._tensor(entry) for entry in entries]

    def _tensor(self, entry: Message) -> Tensor:
        data = np.empty(int(entry.get("bytes", 0)), np.uint8)
        done = 0
        while done < data.size:
            done += os.preadv(
                self._descriptor, [data[done:].data], int(entry.get("offset", 0)) + done
            )
        dtype = dtype_of(entry["datatype"])
        elements = deserialize_bytes_tensor(data.tobytes()) if dtype.hasobject else data.view(dtype)
        shape = [int(extent) for extent in entry.get("shape", ())]
        return Tensor(entry.get("name", ""), elements.reshape(shape), entry["datatype"])


class Outgoing:
    def __init__(self) -> None:
        self._parts: list[bytes | memoryview] = []
        self._bytes = 0

    def tensors(self, tensors: Iterable[Tensor]) -> list[Message]:
        return [self._tensor(tensor) for tensor in tensors]

    def _tensor(self, tensor: Tensor) -> Message:
        datatype, array = tensor.datatype, tensor.as_numpy()
        data: bytes | memoryview
        if datatype == "BYTES":
            data = serialize_byte_tensor(array)
        else:
            data = np.ascontiguousarray(array, dtype_of(datatype)).reshape(-1).view(np.uint8).data
        place = {"offset": self._bytes, "bytes": len(data)}
        self._parts.append(data)
        self._bytes += len(data)
        return {"name": tensor.name(), "datatype": datatype, "shape": array.shape, **place}

    def send(self, **message: object) -> None:
        """Any thread may send at any time, since each message is one packet."""
        if message.get("has_executed") and self._bytes <= MOST_REUSED_BYTES:
            self._send_in(_reused_file(), message)
            return
        descriptor = _new_shared_file()
        try:
            self._send_in(descriptor, message)
        finally:
            os.close(descriptor)

    def _send_in(self, descriptor: int, message: Message) -> None:
        text, end = json.dumps(message, ensure_ascii=False).encode(errors="replace"), 0
        for part in [*self._parts, text]:
            begin = end
            while end - begin < len(part):
                end += os.pwrite(descriptor, memoryview(part)[end - begin :], end)
        socket.send_fds(_sockets[ORDERS], [JSON_PLACE.pack(self._bytes, end)], [descriptor])


_reused_file = functools.cache(_new_shared_file)
_sockets: dict[int, socket.socket] = {}


def connect() -> None:
    for number in (ORDERS, NOTICES):
        _sockets[number] = socket.socket(fileno=number)
        _sockets[number].set_inheritable(False)


def send(**message: object) -> None:
    Outgoing().send(**message)


def receive(number: int) -> Incoming:
    """The process ends when the daemon has gone."""
    place, descriptors, _, _ = socket.recv_fds(_sockets[number], JSON_PLACE.size, 1)
    if not descriptors:
        os._exit(1)
    return Incoming(descriptors[0], *JSON_PLACE.unpack(place))
