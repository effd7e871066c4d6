"""Memory that is not the process's own: mapped files are mapped again, shared memory is joined."""

import gc
import mmap
import os
import re
import sys
import weakref
from typing import Any

from .. import _os
from . import files, instances
from .files import FileIdentity
from .pickler import Pickler
from .registry import Call, Reduction, Refusal, reduces

_SMALL = 4096  # Read-only bytes below this size are simply copied.
_SAMPLE = 256
known_paths: "weakref.WeakKeyDictionary[mmap.mmap, str]" = weakref.WeakKeyDictionary()


def _shared_on_purpose() -> list[tuple[int, int, Any]]:
    """The heaps behind `mp.Array` and `mp.Value`, as (start, size, arena)."""
    found = []
    for package in ("multiprocessing", "multiprocess"):
        if heap := sys.modules.get(f"{package}.heap"):
            for arena in heap.BufferWrapper._heap._arenas:
                found.append((_os.address_of(arena.buffer), arena.size, arena))
    return found


def _named_block(mapping: mmap.mmap) -> Any:
    module = sys.modules.get("multiprocessing.shared_memory")
    blocks = (
        (item for item in gc.get_objects() if type(item) is module.SharedMemory) if module else ()
    )
    return next((block for block in blocks if block._mmap is mapping), None)


def find_source(pickler: Any, address: int, size: int, owner: Any) -> Call | None:
    """What loads as the very same bytes, if they belong to a file or to a shared heap."""
    if pickler.is_local and (region := pickler.mapped_files.at(address)) and region.shared:
        return Call(*_as_call(pickler.as_itself(_os.bytes_at(address, size)), pickler, owner))
    for start, length, arena in _shared_on_purpose():
        if start <= address and address + size <= start + length:
            pickler.note(owner, "shared", size, "writes are seen by every process")
            return Call(_slice, Call(getattr, arena, "buffer"), address - start, size)
    region = pickler.mapped_files.at(address)
    if region is None or region.path is None or (region.writable and not region.shared):
        return None
    if (size < _SMALL and not region.writable) or not _matches(region, address, size):
        return None
    identity = FileIdentity.of(region.path)
    pickler.note(owner, "reopened", size, identity.path)
    access = mmap.ACCESS_WRITE if region.writable else mmap.ACCESS_COPY
    whole = pickler.mapped.setdefault((identity, access), Call(_map, identity, access, 0, 0, 0))
    return Call(_slice, whole, region.offset, size)


def _as_call(reduction: Reduction, pickler: Any, owner: Any) -> tuple[Any, ...]:
    pickler.hold(owner)
    return reduction[0], *reduction[1]


def _matches(region: _os.FileRegion, address: int, size: int) -> bool:
    """Whether the file really has these bytes there. Not every system reports the offset."""
    assert region.path is not None
    length = min(size, _SAMPLE)
    try:
        with open(region.path, "rb", buffering=0, opener=files.open_again) as file:
            for at in (0, (size - length) // 2, size - length):
                file.seek(region.offset + at)
                if file.read(length) != _os.bytes_at(address + at, length):
                    return False
    except OSError:
        return False
    return True


def _slice(buffer: Any, offset: int, size: int) -> memoryview:
    return memoryview(buffer)[offset : offset + size]


def _map(identity: FileIdentity, access: int, length: int, offset: int, position: int) -> mmap.mmap:
    fd = files.open_again(
        identity.verify(), os.O_RDWR if access == mmap.ACCESS_WRITE else os.O_RDONLY
    )
    try:
        mapping = mmap.mmap(fd, length, access=access, offset=offset)
    finally:
        os.close(fd)
    mapping.seek(position)
    return mapping


def _private_copy(data: Any, position: int) -> mmap.mmap:
    mapping = mmap.mmap(-1, len(data))
    mapping[:] = data
    mapping.seek(position)
    return mapping


def _closed() -> mmap.mmap:
    with mmap.mmap(-1, 1) as mapping:
        return mapping


@reduces(mmap.mmap)
def _reduce_mapping(pickler: Any, mapping: mmap.mmap) -> Reduction:
    if mapping.closed:
        return _closed, ()
    address, size = _os.address_of(mapping), len(mapping)
    facts = dict(re.findall(r"(\w+)=(\w+)", mmap.mmap.__repr__(mapping)))
    region = None if pickler.is_message else pickler.mapped_files.at(address)
    with memoryview(mapping) as view:
        writable = not view.readonly
    if writable and (facts["access"] == "ACCESS_COPY" or (region and not region.shared)):
        return _private_copy, (pickler.memory(address, size, mapping), mapping.tell())
    path = region.path if region else known_paths.get(mapping)
    if path is None and writable:
        for start, _, arena in _shared_on_purpose():
            if start == address:
                return getattr, (arena, "buffer")
        if block := _named_block(mapping):
            return getattr, (pickler.keep_alive(block), "_mmap")
    if path is None:
        if region is None and not writable:  # The system will not say which file it is.
            return _private_copy, (pickler.memory(address, size, mapping), mapping.tell())
        raise Refusal("it maps anonymous memory, or a file that was deleted or replaced since")
    identity, offset = FileIdentity.of(path), int(facts["offset"])
    if region is None and not _matches(_os.FileRegion(path, offset, writable, True), address, size):
        raise Refusal(f"its file {path} was replaced after it was opened")
    pickler.note(mapping, "reopened", size, identity.path)
    access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
    return instances.guarded((_map, (identity, access, size, offset, mapping.tell())), mmap.mmap)


@reduces(memoryview)
def _reduce_memoryview(pickler: Pickler, view: memoryview) -> Reduction:
    if not view.c_contiguous or not view.nbytes:
        return memoryview, (view.tobytes(),)
    if type(view.obj) is mmap.mmap and not pickler.is_message:
        offset = _os.address_of(view) - _os.address_of(view.obj)
        buffer = Call(_slice, view.obj, offset, view.nbytes)
    else:
        buffer = pickler.memory(_os.address_of(view), view.nbytes, view, borrowed=True)
    return instances.guarded((_cast, (buffer, view.format, view.shape, view.readonly)), memoryview)


def _cast(buffer: Any, item_format: Any, shape: Any, read_only: bool) -> memoryview:
    view = memoryview(buffer).cast("B").cast(item_format.lstrip("<"), shape)
    return view.toreadonly() if read_only else view
