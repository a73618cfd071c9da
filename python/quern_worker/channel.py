"""The worker's end of the messages that proto/python_worker.proto describes."""

from __future__ import annotations

import ctypes
import json
import os
import socket
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from quern_worker.tensors import Tensor, deserialize_bytes_tensor, dtype_of, serialize_byte_tensor

Message = dict[str, Any]
OFFSET = struct.Struct("<q")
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

    def __init__(self, descriptor: int, json_offset: int) -> None:
        self._descriptor = descriptor
        length = os.fstat(descriptor).st_size - json_offset
        self.message: Message = json.loads(os.pread(descriptor, length, json_offset))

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
        text = json.dumps(message, ensure_ascii=False).encode(errors="replace")
        descriptor = _new_shared_file()
        try:
            for part in [*self._parts, text]:
                rest = memoryview(part)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
            socket.send_fds(_sockets[ORDERS], [OFFSET.pack(self._bytes)], [descriptor])
        finally:
            os.close(descriptor)


_sockets: dict[int, socket.socket] = {}


def connect() -> None:
    for number in (ORDERS, NOTICES):
        _sockets[number] = socket.socket(fileno=number)
        _sockets[number].set_inheritable(False)


def send(**message: object) -> None:
    Outgoing().send(**message)


def receive(number: int) -> Incoming:
    """The process ends when the daemon has gone."""
    offset, descriptors, _, _ = socket.recv_fds(_sockets[number], OFFSET.size, 1)
    if not descriptors:
        os._exit(1)
    return Incoming(descriptors[0], OFFSET.unpack(offset)[0])
