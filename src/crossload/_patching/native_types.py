"""Assign to a type that is written in C. Python then updates its slots, as for any class."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import Any

_IMMUTABLE = 1 << 8
# Words after the header, in every CPython from 3.10 on.
_FLAGS, _NEW, _MRO, _VECTORCALL = 19, 37, 41, 48


def _address(kind: type, word: int) -> int:
    return id(kind) + object.__basicsize__ + word * ctypes.sizeof(ctypes.c_void_p)


def call_through_init(kind: type) -> Callable[[], None]:
    """Some types have a short cut that never looks `__init__` up. Returns what puts it back."""
    if ctypes.c_void_p.from_address(_address(kind, _MRO)).value != id(kind.__mro__):
        return lambda: None
    slot = ctypes.c_void_p.from_address(_address(kind, _VECTORCALL))
    short_cut, slot.value = slot.value, None
    return lambda: setattr(slot, "value", short_cut)


@contextlib.contextmanager
def unlocked(kind: type) -> Iterator[None]:
    """For a moment it is mutable, and has no metaclass to refuse an assignment."""
    flags = ctypes.c_ulong.from_address(_address(kind, _FLAGS))
    metaclass = ctypes.c_void_p.from_address(_address(kind, -1))
    if flags.value != kind.__flags__ or metaclass.value != id(type(kind)):
        yield  # Another layout: the assignment will simply be refused.
        return
    own_metaclass, immutable = metaclass.value, flags.value & _IMMUTABLE
    flags.value, metaclass.value = flags.value & ~_IMMUTABLE, id(type)
    try:
        yield
    finally:
        flags.value, metaclass.value = flags.value | immutable, own_metaclass


def wrap_new(kind: type, wrapper: Callable[..., Any]) -> Callable[[], None]:
    """Route `kind(...)` through `wrapper(original, ...)`. The type stays the one it is."""
    if ctypes.c_void_p.from_address(_address(kind, _MRO)).value != id(kind.__mro__):
        raise TypeError("types are laid out in another way here")
    slot = ctypes.c_void_p.from_address(_address(kind, _NEW))
    native, declared = slot.value or 0, vars(kind)["__new__"]
    call = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 4)(native)

    def new(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        return wrapper(lambda *a, **k: call(cls, a, k), *args, **kwargs)

    def assign(value: Any) -> None:
        with unlocked(kind):
            type.__setattr__(kind, "__new__", value)

    def undo() -> None:
        assign(declared)
        slot.value = native  # Python would keep the slot that looks `__new__` up.

    assign(staticmethod(new))
    return undo
