"""How one pool's or executor's processes are started. It is decided once, as the pool is made."""

import threading
import weakref
from typing import Any

from .._parent_state import packing
from .._processes.methods import Method

_being_made = threading.local()


class PoolStart:
    def __init__(self, method: Method, size: int) -> None:
        self.method, self.size = method, size
        self.expects_breaking = False  # The script has a handler for a broken executor.
        self.started = 0
        self._packed: weakref.ref[packing.Packed] | None = None

    @property
    def packed(self) -> packing.Packed | None:
        """Its first processes share one, as if forked at once. It lives as long as they do."""
        return self._packed() if self._packed else None

    def share(self, packed: packing.Packed) -> None:
        self._packed = weakref.ref(packed) if self.started < self.size else None

    def __enter__(self) -> "PoolStart":
        """A `Pool` starts its processes before there is anything to keep this on."""
        _being_made.start = self
        return self

    def __exit__(self, *_: object) -> None:
        _being_made.start = None

    def keep_on(self, task_queue: Any) -> None:
        task_queue._crossload_start = self


def of(task_queue: Any) -> PoolStart | None:
    found: PoolStart | None = getattr(task_queue, "_crossload_start", None)
    found = found or getattr(_being_made, "start", None)
    if found is not None:
        found.keep_on(task_queue)
    return found
