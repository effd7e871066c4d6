"""What multiprocessing shares on purpose: its locks, pipes, queues and values stay shared.

Those objects pickle only while a process is being started, and ask that process to duplicate
their handles. A parcel plays that part, for any number of workers.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from ... import _os
from .. import instances
from ..pickler import Pickler
from ..registry import Reduction, Refusal, reduces

_PACKAGES = ("multiprocessing", "multiprocess")


class _Inherited:
    def __init__(self, handle: Any) -> None:
        self.handle = handle

    def detach(self) -> int:
        return self.handle


class _Starting:
    DupFd = _Inherited

    def __init__(self, pickler: Pickler) -> None:
        self._pickler = pickler

    def duplicate_for_child(self, handle: int) -> Any:
        return self._pickler.attach(_os.copy_handle(handle))


@contextlib.contextmanager
def spawning(pickler: Pickler) -> Iterator[None]:
    contexts = [module for name in _PACKAGES if (module := sys.modules.get(f"{name}.context"))]
    previous = [context.get_spawning_popen() for context in contexts]
    for context in contexts:
        context.set_spawning_popen(_Starting(pickler))
    try:
        yield
    finally:
        for context, popen in zip(contexts, previous, strict=True):
            context.set_spawning_popen(popen)


def _each(*names: str) -> list[str]:
    return [f"{package}.{name}" for package in _PACKAGES for name in names]


@reduces(*_each("synchronize.SemLock"))
def _reduce_semaphore(pickler: Any, lock: Any) -> Reduction:
    if pickler.is_local:
        return pickler.as_itself(lock)
    if sys.platform != "win32" and lock._semlock.name is None:
        raise Refusal(
            "it was made for forked processes; make it with crossload.get_context() instead"
        )
    if not pickler.is_message:
        pickler.hold(lock)  # Its name is removed with it.
    pickler.note(lock, "shared", detail="a lock between processes")
    return instances.reduce_as_asked(pickler, lock)


@reduces(*_each("connection.PipeConnection"))
def _reduce_windows_pipe(pickler: Pickler, pipe: Any) -> Reduction:
    """Stock passes a handle that only one receiver can collect."""
    return type(pipe), (
        pickler.attach(_os.copy_handle(pipe.fileno())),
        pipe.readable,
        pipe.writable,
    )


@reduces(*_each("heap.BufferWrapper"))
def _reduce_heap_block(pickler: Any, block: Any) -> Reduction:
    if not pickler.is_message:
        pickler.hold(block)  # Its bytes are handed out again once it is freed.
    pickler.note(block, "shared", block._state[1], "writes are seen by every process")
    return NotImplemented


@reduces(*_each("process.BaseProcess"))
def _reduce_process(pickler: Pickler, process: Any) -> Reduction:
    if process._popen is not None:
        raise Refusal("a running process can only be controlled by the one that started it")
    return instances.reducer_for(type(process))(pickler, process)


@reduces(*_each("pool.Pool"), "concurrent.futures.process.ProcessPoolExecutor")
def _refuse_pool(pickler: Pickler, pool: Any) -> Reduction:
    raise Refusal("a pool of processes can only be used by the process that made it")
