"""Let Ctrl-C end a wait for a pool's results, with one traceback."""

import sys
from types import ModuleType
from typing import Any

from .. import _patches

_SLICE_SECONDS = 0.2


def _wait(original: Any, result: Any, timeout: float | None = None) -> None:
    original(result, _SLICE_SECONDS if timeout is None else timeout)
    while timeout is None and not result.ready():
        original(result, _SLICE_SECONDS)


def _next(original: Any, results: Any, timeout: float | None = None) -> Any:
    with results._cond:
        while timeout is None and not results._items and results._index != results._length:
            results._cond.wait(_SLICE_SECONDS)
    return original(results, timeout)


def join_pool(module: ModuleType) -> None:
    """On Windows, a thread that waits for a lock notices Ctrl-C only once it has the lock."""
    if sys.platform == "win32":
        _patches.wrap(module.ApplyResult, "wait", _wait, parameters=["timeout"])
        for name in ("next", "__next__"):
            _patches.wrap(module.IMapIterator, name, _next, parameters=["timeout"])


def _terminate_broken(original: Any, manager: Any, cause: Any) -> None:
    for key, item in list(manager.pending_work_items.items()):
        if not item.future.running() and not item.future.set_running_or_notify_cancel():
            del manager.pending_work_items[key]
    original(manager, cause)


def join_executor(module: ModuleType) -> None:
    """Before 3.12, failing a future that was cancelled kills the thread that ends the workers."""
    if sys.version_info < (3, 12):
        _patches.wrap(module._ExecutorManagerThread, "terminate_broken", _terminate_broken)
