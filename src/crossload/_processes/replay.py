"""What decides whether a killed worker's share can be done again, to the very same batches.

It can if the job shares no state with other processes, and the new worker starts from what the old
one did. A fresh worker gets the same parcel. A forked one gets back what the parent has changed
since.
"""

import collections
import datetime
import decimal
import enum
import functools
import itertools
import os
import re
import sys
import types
import zlib
from collections.abc import Callable, Mapping
from typing import Any

from .. import _os
from .._inspection import origins, paths, sources
from .._library_state import adapters, holders
from .._library_state.holders import Holder, Node
from .._machine import variables
from .._pickling import instances

_MOST_OBJECTS, _MOST_MEMBERS, _MOST_BYTES = 1500, 50_000, 2 << 20
_IMMUTABLE = (
    *(
        tuple,
        frozenset,
        range,
        slice,
        str,
        bytes,
        int,
        float,
        re.Pattern,
        decimal.Decimal,
        enum.Enum,
    ),
    *(datetime.date, datetime.timedelta, types.BuiltinFunctionType, types.MethodType, property),
    *(staticmethod, classmethod, functools.partial, types.CodeType, types.GenericAlias),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType),
)
_VISIBLE = (dict, list, set, collections.deque, types.FunctionType, types.SimpleNamespace, type)
_CONSTANTS = frozenset(
    {"dtype", "device", "_abc_data", "ufunc", "Logger", "lock", "RLock", "PosixPath", "WindowsPath"}
)
_SHARED = frozenset(
    {"SemLock", "BaseProxy", "SharedMemory", "_ConnectionBase", "socket", "BufferWrapper", "Arena"}
)
# By class: how to read a generator's state, and how to set it.
_GENERATORS: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], object]]] = {
    "random.Random": (lambda g: g.getstate(), lambda g, state: g.setstate(state)),
    "numpy.random.mtrand.RandomState": (
        lambda g: g.get_state(legacy=False),
        lambda g, state: g.set_state(state),
    ),
    "numpy.random._generator.Generator": (
        lambda g: g.bit_generator.state,
        lambda g, state: setattr(g.bit_generator, "state", state),
    ),
    "torch._C.Generator": (lambda g: g.get_state(), lambda g, state: g.set_state(state)),
}


def _is_a(value: Any, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def _is_shared(value: Any) -> bool:
    if _is_a(value, "torch", "Tensor"):
        return bool(
            value.is_cpu and value.layout is sys.modules["torch"].strided and value.is_shared()
        )
    if _is_a(value, "numpy", "ndarray"):
        return value.flags.writeable and value.base is not None and _is_shared_buffer(value)
    if type(value).__name__ == "mmap":
        return (
            not value.closed
            and "ACCESS_READ" not in repr(value)
            and "ACCESS_COPY" not in repr(value)
        )
    return any(base.__name__ in _SHARED for base in type(value).__mro__)


def _is_shared_buffer(array: Any) -> bool:
    while _is_a(array, "numpy", "ndarray"):
        array = array.base
    array = array.obj if type(array) is memoryview else array
    return array is not None and (_is_shared(array) or "_wrapper" in paths.attributes(array))


def _bytes_of(value: Any) -> Any:
    """Of an array or a tensor whose memory can be read as it is; otherwise None."""
    if _is_a(value, "numpy", "ndarray") and value.flags.c_contiguous and not value.dtype.hasobject:
        return _os.bytes_at(value.__array_interface__["data"][0], value.nbytes)
    if _is_a(value, "torch", "Tensor") and value.is_cpu and not value.is_sparse:
        storage = value.untyped_storage()
        return _os.bytes_at(storage.data_ptr(), storage.nbytes())
    return None


def _is_one_thing(value: Any) -> bool:
    kind = type(value)
    is_array = _is_a(value, "numpy", "ndarray") or _is_a(value, "torch", "Tensor")
    return is_array or kind.__name__ in _CONSTANTS or paths.type_name(kind) in _GENERATORS


class JobState:
    """A job as it is at one moment, as far as a quick look can tell."""

    def __init__(self, roots: Mapping[str, Any], effort: int = 1) -> None:
        self.shared: str | None = None  # The path of something that other processes can change.
        self.is_complete = True  # Whether everything that could change is held here.
        self._holders: list[Holder] = []
        self._generators: list[tuple[Any, Any, Any]] = []
        self._buffers: list[tuple[Any, int]] = []
        self._members, self._bytes = _MOST_MEMBERS * effort, _MOST_BYTES * effort
        found = paths.walk(roots, _MOST_OBJECTS * effort, stops_at=_is_one_thing)
        for value, path in itertools.islice(found, _MOST_OBJECTS * effort):
            try:
                if self.shared is None and _is_shared(value):
                    self.shared = path()
                self._hold(value)
            except Exception:  # A tensor of some unusual kind, for one.
                self.is_complete = False
        self.is_complete &= next(found, None) is None
        self._environment = dict(os.environ), sources.working_directory()
        self._settings = adapters.read(adapters.carried)

    def _hold(self, value: Any) -> None:
        kind = type(value)
        if access := _GENERATORS.get(paths.type_name(kind)):
            self._generators.append((value, access, access[0](value)))
        elif origins.is_module(value):
            self._holders.append(Holder(Node(value, "", None, None), origins.namespace_of(value)))
        elif value is None or issubclass(kind, _IMMUTABLE) or kind.__name__ in _CONSTANTS:
            self.is_complete &= kind is not tuple or len(value) <= _MOST_OBJECTS or _is_flat(value)
        elif (data := _bytes_of(value)) is not None:
            self._bytes -= len(data)
            self.is_complete &= self._bytes >= 0
            self._buffers += [(value, zlib.crc32(data))] if self.is_complete else []
        elif (
            issubclass(kind, type) and origins.of_module(value.__module__) is origins.Origin.LIBRARY
        ):
            return
        elif issubclass(kind, _VISIBLE) or instances.native_base(kind) is object:
            size = len(value) if kind in (dict, list, set) else 0
            self._members -= size
            self.is_complete &= self._members >= 0 and (size <= _MOST_OBJECTS or _is_flat(value))
            if self.is_complete:
                self._holders += holders.holders_of(Node(value, "", None, None))
        else:
            self.is_complete = False

    def have_buffers_changed(self) -> bool:
        return any(zlib.crc32(_bytes_of(value)) != checksum for value, checksum in self._buffers)

    def has_changed(self) -> bool:
        return self.have_buffers_changed() or any(holder.has_changed() for holder in self._holders)

    def restore(self) -> None:
        """In a forked replacement."""
        for holder in self._holders:
            if holder.has_changed():
                holders.set_contents(holder, holder.saved)
        for generator, (_, set_state), state in self._generators:
            set_state(generator, state)
        for name, (module, value) in self._settings.items():
            adapters.write(name, value, sys.modules[module])
        variables.set_environment(self._environment[0])
        if self._environment[1]:
            os.chdir(self._environment[1])

    def progress(self) -> Any:
        """In a worker: what it has changed since. None if a replacement cannot be given that."""
        if not self.is_complete or self.have_buffers_changed():
            return None
        changed = {
            index: _changes_in(holder)
            for index, holder in enumerate(self._holders)
            if holder.has_changed() and not _is_librarys(holder)
        }
        if None in changed.values():
            return None
        swapped = adapters.read(adapters.per_worker).items()
        shared = {name: state for name, state in swapped if name.endswith("generator")}
        return changed, [get(g) for g, (get, _), _ in self._generators], shared

    def resume(self, progress: Any) -> None:
        """In that worker's replacement."""
        changed, states, shared = progress
        for index, contents in changed.items():
            holder = self._holders[index]
            holders.set_contents(
                holder, contents if type(contents) is not dict else {**holder.saved, **contents}
            )
        for (generator, (_, set_state), _), state in zip(self._generators, states, strict=True):
            set_state(generator, state)
        adapters.swap_in(shared)


def _is_flat(container: Any) -> bool:
    return paths.ATOMS.issuperset(
        map(type, container.values() if type(container) is dict else container)
    )


def _is_librarys(holder: Holder) -> bool:
    return origins.is_module(holder.node.value) and not origins.is_users_namespace(holder.live)


def _changes_in(holder: Holder) -> Any:
    now = holder.read()
    changes = dict(holders.differences(holder.saved, now)) if type(now) is dict else now
    return changes if paths.is_light(changes) else None
