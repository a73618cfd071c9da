"""Tensors, and the names that Triton has for their types."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

# In the order in which the model configuration numbers them, from 1. NumPy has no bfloat16, so such
# a tensor shows its bits.
_TYPES: dict[str, Any] = {
    "BOOL": np.bool_,
    **{f"UINT{bits}": getattr(np, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": getattr(np, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": getattr(np, f"float{bits}") for bits in (16, 32, 64)},
    "BYTES": np.object_,
    "BF16": np.uint16,
}
_DATATYPES = {np.dtype(own).str[1:]: name for name, own in _TYPES.items() if name != "BF16"}
_LENGTH = struct.Struct("<I")
TRITON_STRING_TO_NUMPY = {
    f"TYPE_{name.replace('BYTES', 'STRING')}": own for name, own in _TYPES.items()
}


class TritonModelException(Exception):
    def message(self) -> str:
        return str(self)


def dtype_of(datatype: str) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(_TYPES[datatype])
    return dtype


def _datatype_of(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "OSUT":
        return "BYTES"
    if dtype.str[1:] not in _DATATYPES:
        raise TritonModelException(f"a tensor cannot hold {dtype}")
    return _DATATYPES[dtype.str[1:]]


def triton_string_to_numpy(name: str) -> Any:
    return TRITON_STRING_TO_NUMPY[name]


def triton_to_numpy_type(number: int) -> Any:
    return list(_TYPES.values())[number - 1]


def numpy_to_triton_type(dtype: npt.DTypeLike) -> int:
    return list(_TYPES).index(_datatype_of(np.dtype(dtype))) + 1


def serialize_byte_tensor(array: Array) -> bytes:
    """What is not bytes already becomes its text, in UTF-8."""
    items = [bytes(x) if isinstance(x, (bytes, bytearray)) else str(x).encode() for x in array.flat]
    return b"".join(_LENGTH.pack(len(item)) + item for item in items)


def deserialize_bytes_tensor(data: bytes) -> Array:
    items, end = [], 0
    while end < len(data):
        begin = end + _LENGTH.size
        end = begin + _LENGTH.unpack_from(data, end)[0]
        items.append(bytes(data[begin:end]))
    return np.array(items, np.object_)


class Tensor:
    def __init__(self, name: str, array: Array, datatype: str = "") -> None:
        if not isinstance(array, (np.ndarray, np.generic)):
            raise TritonModelException(
                f"tensor '{name}' needs a NumPy array, got {type(array).__name__}"
            )
        self._name = name
        # A model may fill one buffer anew for each request of a batch, so its tensors are copies.
        self._array = array if datatype else np.array(array, order="C")
        self.datatype = datatype or _datatype_of(array.dtype)

    @staticmethod
    def from_dlpack(name: str, source: Any) -> Tensor:
        return Tensor(
            name, np.from_dlpack(source if hasattr(source, "__dlpack__") else _Capsule(source))
        )

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def triton_dtype(self) -> int:
        return list(_TYPES).index(self.datatype) + 1

    def is_cpu(self) -> bool:
        return True

    def to_dlpack(self) -> Any:
        return self._array.__dlpack__()

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


class _Capsule:
    """NumPy takes only an object that can give a capsule, where older code passes the capsule."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0
