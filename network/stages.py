"""Stages: compiled functions bound to their arrays, from which a round is put together.

A kernel is a function `(round, first, last, *arguments)` that works on the agents `first` to `last - 1`. It sees each
array as a flat pointer, with no bounds check. Kernels are compiled one by one and called through their addresses, so
the cost of compiling is the sum of the choices in a scenario and not their product.
"""

import ctypes
import hashlib
import math
import struct
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from functools import cache
from types import CodeType, FunctionType
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba import types
from numba.extending import register_jitable

from .intrinsics import unpack

Pointer = Any
Kernel = Callable[..., Any]

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "forceinline": True}
_C_FUNCTION = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)
# Where a count of lanes is 1, it is compiled in: setting up a loop costs more than one small agent's arithmetic.
_LANES, _ONE = {"replicates", "chains", "draws"}, "one"
_compiling = threading.Lock()


@cache
def piece(function: Any) -> Any:
    """Let kernels call `function`. It may be a closure over numbers and other pieces."""
    if function.__closure__:  # the linker takes two functions with one name to be the same function
        function.__qualname__ += "_" + fingerprint(function)
    return register_jitable(**_OPTIONS)(function)


@cache
def fingerprint(function: FunctionType) -> str:
    """A hash of a function's code and of all that it refers to, in whichever file."""
    return hashlib.sha256(repr(_describe(function, {}, [])).encode()).hexdigest()[:24]


def _describe(value: Any, scope: dict[str, Any], seen: list[FunctionType]) -> Any:
    value = getattr(value, "_defn", value)  # the function behind an intrinsic
    if isinstance(value, FunctionType):
        if value in seen:
            return seen.index(value)
        seen.append(value)
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [_describe(item, value.__globals__, seen) for item in (value.__code__, *cells)]
    if isinstance(value, CodeType):
        named = [scope[name] for name in value.co_names if name in scope]
        return value.co_code, value.co_names, [_describe(item, scope, seen) for item in (*value.co_consts, *named)]
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return repr(value) if isinstance(value, int | float | str | tuple | np.generic) else type(value).__name__


def _entry(arguments: Pointer, round: int, first: int, last: int) -> int:
    return KERNEL(round, first, last, *unpack(arguments))  # noqa: F821  # pyright: ignore[reportUndefinedVariable]


def _silent_entry(arguments: Pointer, round: int, first: int, last: int) -> int:
    KERNEL(round, first, last, *unpack(arguments))  # noqa: F821  # pyright: ignore[reportUndefinedVariable]
    return 0


@cache
def _compile(kernel: Any, kinds: tuple[Any, ...]) -> Any:
    """Numba's cache knows a function by its name and misses changes to what it calls, so the name says everything."""
    signature = types.int64(types.CPointer(types.Tuple([_numba_type(kind) for kind in kinds])), *[types.int64] * 3)
    identity = fingerprint(kernel), kinds, numba.__version__, llvmlite.binding.get_host_cpu_name()
    template = _entry if kernel.__annotations__.get("return") is int else _silent_entry
    entry = FunctionType(template.__code__, globals() | {"KERNEL": piece(kernel)})
    entry.__qualname__ = f"{kernel.__name__}_{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}"

    def build() -> Any:
        with _compiling:
            try:
                return numba.cfunc(signature, cache=True, **_OPTIONS)(entry)
            except (RuntimeError, OSError):  # neither the installation nor the user's cache folder can be written
                return numba.cfunc(signature, **_OPTIONS)(entry)

    with ThreadPoolExecutor(1) as pool:  # Ctrl-C strikes the main thread, and inside LLVM it would crash or hang
        return pool.submit(build).result()


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, tuple):
        return types.Tuple([_numba_type(item) for item in kind])
    if kind is _ONE:
        return types.IntegerLiteral(1)
    return getattr(types, kind) if isinstance(kind, str) else types.CPointer(numba.from_dtype(kind))


def _pack(value: Any, words: list[bytes]) -> Any:
    """Append `value` to a C struct of eight-byte members, and return its kind."""
    if isinstance(value, tuple):
        return tuple(_pack(item, words) for item in value)
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise ValueError("a kernel reads an array as one flat block")
        words.append(struct.pack("Q", value.__array_interface__["data"][0]))
        return value.dtype
    code, kind = ("d", "float64") if isinstance(value, float) else ("q", "int64")
    if type(value) is np.uint64:
        code, kind = "Q", "uint64"
    words.append(struct.pack(code, value))
    return kind


class Reach(IntEnum):
    """How many agents a stage is called on at once."""

    BLOCK, THREAD, GROUP = range(3)


class Stage:
    """A kernel with its arguments, which are given by name. Those that the kernel does not take are left out."""

    error: BaseException | None = None
    reach = Reach.BLOCK

    def __init__(self, kernel: Kernel, /, **arguments: Any) -> None:
        code = kernel.__code__
        names = code.co_varnames[3 : code.co_argcount]
        self._values = tuple(arguments[name] for name in names)  # kept alive
        words: list[bytes] = []
        kinds = tuple(_pack(value, words) for value in self._values)
        kinds = tuple(
            _ONE if name in _LANES and arguments[name] == 1 else kind for name, kind in zip(names, kinds, strict=True)
        )
        self._block = ctypes.create_string_buffer(b"".join(words))
        self.arguments = ctypes.addressof(self._block)
        self.address: int = _compile(kernel, kinds).address
        self.function: Any = _C_FUNCTION(self.address)

    def __call__(self, round: int, first: int, last: int) -> int:
        return self.function(self.arguments, round, first, last)

    def undivided(self) -> "Stage":
        """Mark this stage to be called once a round, on one thread, and not for each block of agents."""
        self.reach = Reach.GROUP
        return self

    def unblocked(self) -> "Stage":
        """Mark this stage to be done for all of a thread's agents before the next stage starts."""
        self.reach = Reach.THREAD
        return self


class PythonStage(Stage):
    """Plain Python in a kernel's place. An exception stops the round and is kept in `error`."""

    reach = Reach.GROUP

    def __init__(self, function: Callable[[int, int, int], None]) -> None:
        def guarded(_: int, round: int, first: int, last: int) -> int:
            try:
                function(round, first, last)
            except BaseException as error:
                self.error = error
                return 1
            return 0

        self.arguments = 0
        self.function = _C_FUNCTION(guarded)
        self.address = ctypes.cast(self.function, ctypes.c_void_p).value or 0


def aligned_zeros(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two and no two threads share one."""
    size = math.prod(shape)
    block = np.zeros(size + 16)
    skip = -block.__array_interface__["data"][0] % 64 // 8
    return block[skip : skip + size].reshape(shape)


@piece
def copy(source: Pointer, target: Pointer, count: int) -> None:
    for index in range(count):
        target[index] = source[index]


@piece
def bisect(values: Pointer, first: int, last: int, value: Any) -> int:
    """The index after the last of the sorted `values[first:last]` that is at most `value`, found without branches."""
    count = last - first
    while count > 1:
        half = count >> 1
        first += half * (values[first + half - 1] <= value)
        count -= half
    return first + (values[first] <= value) if count else first
