"""The wire format: msgpack, with arrays of numbers as an extension type. Nothing is ever unpickled."""

import math
from typing import Any

import msgpack
import numpy as np

PROTOCOL = 1
PART_SIZE = 2**18  # only a whole frame counts as a sign of life, so one must cross a slow link between heartbeats
FRAME_LIMIT = PART_SIZE + 64

_ARRAY = 1
_DTYPES = {"<f8", "<f4", "<i8", "<i4", "<u8", "|u1", "|b1"}

# A frame is [attempt, kind, number, received, payload].
WHOLE, PART, PROBE, RESEND = range(4)
Frame = tuple[int, int, int, int, bytes]


class MalformedError(ValueError):
    """Bytes from a socket that are not what the protocol allows."""


def read_frame(data: bytes | memoryview) -> Frame:
    try:
        attempt, kind, number, received, payload = msgpack.unpackb(data, use_list=False, max_array_len=5, max_map_len=0)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise MalformedError(f"not a frame: {error}") from None
    if not (type(attempt) is type(kind) is type(number) is type(received) is int and type(payload) is bytes):
        raise MalformedError("a frame has fields of the wrong type")
    if not WHOLE <= kind <= RESEND or number < 0 or received < 0:
        raise MalformedError("a frame has fields out of range")
    return attempt, kind, number, received, payload


def encode(message: Any) -> bytes:
    """Arrays follow the msgpack header as raw bytes, so they are copied once and may pass msgpack's 4 GB."""
    blocks: list[Any] = []

    def extend(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.str not in _DTYPES:
            raise TypeError(f"{type(value).__name__} cannot be sent to a worker")
        blocks.extend([np.ascontiguousarray(value).reshape(-1).view(np.uint8).data, bytes(-value.nbytes % 8)])
        return msgpack.ExtType(_ARRAY, msgpack.packb([value.dtype.str, value.shape]))

    header: Any = msgpack.packb(message, default=extend)
    return b"".join([len(header).to_bytes(8, "little"), header, bytes(-len(header) % 8), *blocks])


def decode(data: bytes | bytearray) -> Any:
    """The arrays are views of `data`."""
    length = int.from_bytes(data[:8], "little")
    position = 8 + length + -length % 8

    def read_array(code: int, description: bytes) -> np.ndarray:
        nonlocal position
        dtype, shape = msgpack.unpackb(description)
        if code != _ARRAY or dtype not in _DTYPES or not all(type(size) is int and size >= 0 for size in shape):
            raise ValueError("not an array of numbers")
        array = np.frombuffer(data, dtype, math.prod(shape), position).reshape(shape)
        position += array.nbytes + -array.nbytes % 8
        return array

    try:
        message = msgpack.unpackb(memoryview(data)[8 : 8 + length], ext_hook=read_array)
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        raise MalformedError(f"not a message: {error}") from None
    if position != len(data):
        raise MalformedError("a message is not as long as it says")
    return message
