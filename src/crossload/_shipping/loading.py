"""What a parcel's rebuilders may use while it is loaded, and what they leave to clean up."""

import contextlib
import ctypes
import gc
import inspect
from collections.abc import Callable
from typing import Any

from .. import _os
from . import paths, standins

_shells: list[Any] = []


class Loading:
    def __init__(self, handles: list[int], objects: list[Any]) -> None:
        self._handles = handles
        self.objects = objects  # For a copy within one process: what is passed as itself.
        self.views: dict[int, memoryview] = {}
        self.kept: list[Any] = []
        self.finalizable: list[Any] = []
        self.closers: list[Callable[[], object]] = []
        self.replaced: list[tuple[Any, str, Any]] = []  # Holder, name, and the value it had.
        self.only_missing = False  # A late addition must not undo what the worker has done.

    def handle(self, index: int) -> int:
        return _os.copy_handle(self._handles[index])

    def segment(self, index: int, size: int) -> memoryview:
        """One of the parcel's pieces of memory: shared with other workers until written to."""
        if index not in self.views:
            self.views[index] = _os.map_memory(self._handles[index], size, private=True).bytes()
        return self.views[index]

    def finish(self, *, graft: bool) -> None:
        seen: set[int] = set()
        for holder, name, own in self.replaced if graft else ():
            carried = holder[name] if isinstance(holder, dict) else vars(holder)[name]
            filled = standins.graft(carried, own, seen)
            if filled is not carried:
                bind(holder, name, filled)
        self.replaced.clear()
        self.views.clear()

    def close(self) -> None:
        """Let go of everything, without running the finalizers of the parent's objects.

        A forked worker never does either: one that deleted a scratch folder would delete the
        parent's. Those objects are emptied, so that what they hold is freed, and then kept.
        """
        while self.closers:
            with contextlib.suppress(Exception):
                self.closers.pop()()
        for value in self.finalizable:
            paths.attributes(value).clear()
        _shells.extend(self.finalizable)
        self.finalizable.clear()
        self.kept.clear()


def bind(holder: Any, name: str, value: Any) -> None:
    """Set a global or a class attribute, without a Python metaclass having a say."""
    if isinstance(holder, dict):
        holder[name] = value
        return
    if name in ("__name__", "__class__") or isinstance(
        inspect.getattr_static(type(holder), name, None), property
    ):
        # Meant for instances, but assigning it would reach the metaclass's own descriptor.
        gc.get_referents(vars(holder))[0][name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(holder))
        return
    try:
        type.__setattr__(holder, name, value)
    except TypeError:  # A metaclass written in C insists on its own way.
        setattr(holder, name, value)


_stack: list[Loading] = []


def current() -> Loading | None:
    return _stack[-1] if _stack else None


def active() -> Loading:
    return _stack[-1]


@contextlib.contextmanager
def entered(loading: Loading) -> Any:
    on_use, standins.on_use = standins.on_use, None
    _stack.append(loading)
    try:
        yield
    finally:
        _stack.remove(loading)
        standins.on_use = on_use


def assign(holder: Any, name: str, value: Any) -> None:
    """Bind a name, remembering what the worker's own import had put there."""
    loading, names = current(), holder if isinstance(holder, dict) else vars(holder)
    if loading and name in names:
        if loading.only_missing:
            return
        loading.replaced.append((holder, name, names[name]))
    bind(holder, name, value)


def handle(index: int) -> int:
    return active().handle(index)


def keep(value: Any) -> Any:
    active().kept.append(value)
    return value


def close_later(closer: Callable[[], object]) -> None:
    if loading := current():
        loading.closers.append(closer)


def spare_from_finalizer(value: Any) -> None:
    if type(value) is not standins.LeftBehind:
        active().finalizable.append(value)


def itself(index: int) -> Any:
    return active().objects[index]
