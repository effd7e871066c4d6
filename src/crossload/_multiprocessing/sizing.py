"""Make pools and executors fit: fewer processes, or none, but always the same results."""

import concurrent.futures
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from .._inspection import origins
from .._machine import budget
from .._machine.limits import Limit
from .._notices import announce
from .._processes import methods, requests
from .._processes.methods import Method
from . import popen
from .context import Context
from .pool_start import PoolStart

POOL, EXECUTOR = "pool", "process pool executor"
_OWN_THREADS = 4  # A pool's three handlers, and the resource tracker.
# Both wait for all their processes in one call, and for two or three handles of their own.
_ON_WINDOWS = {POOL: 60 if sys.version_info < (3, 13) else None, EXECUTOR: 61}


def _waitable(kind: str, size: int) -> Limit:
    most = _ON_WINDOWS[kind] if sys.platform == "win32" else None
    return Limit(min(size, most or size), "the 63 handles that Windows can wait for")


def _default_size() -> int:
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1


def fit(kind: str, wanted: int | None) -> int | None:
    """The size to use: `wanted` itself if it fits, and 0 if no process does."""
    size = _default_size() if wanted is None else wanted
    if not isinstance(size, int) or size < 1:
        return wanted  # Stock has the error message for that.
    has_manager = "multiprocessing.managers" in sys.modules
    tasks_each = 2 if has_manager else 1  # A manager has a thread for each of its clients.
    now = budget.current()
    limits = [budget.spare_descriptors(size, each=5), _waitable(kind, size)]
    if not now.has_room_for(size * tasks_each + _OWN_THREADS):  # Tasks may wait for each other.
        limits.append(now.processes(size, tasks_each=tasks_each, overhead=_OWN_THREADS))
    room = min(limits)
    if room.amount == size:
        return wanted
    outcome = (
        f"gets {room.amount} processes" if room.amount else "runs its tasks in the main process"
    )
    announce(f"sizing {kind}", f"a {kind} of {size} {outcome}, to fit {room.source}")
    return room.amount


def plan_start(
    context: Any, package: str, size: int | None, *, is_named: bool, can_fork: bool = True
) -> tuple[Any, PoolStart]:
    """Decided before the pool makes its locks: those made for a fork cannot go anywhere else."""
    name = context.get_start_method() if context else requests.default_method(package)
    if isinstance(context, Context) or name not in ("spawn", "forkserver"):
        is_asked_for = False
    elif is_named or name != requests.default_method(package):
        is_asked_for = requests.is_context_asked_for(name, package)
    else:
        is_asked_for = requests.is_default_asked_for(package)
    method = methods.choose(name, is_asked_for=is_asked_for, tasks=popen.possible_tasks)
    contexts = __import__(f"{package}.context").context._concrete_contexts
    if context is None or any(context is known for known in contexts.values()):
        if method is Method.FORK and can_fork:
            context = contexts["fork"]
        elif method is Method.FRESH and name == "fork":
            context = contexts["spawn"]
    start = PoolStart(method, size if isinstance(size, int) else _default_size())
    broken = getattr(sys.modules.get("concurrent.futures.process"), "BrokenProcessPool", None)
    start.expects_breaking = broken is not None and _names(broken)
    return context, start


def _names(error: type) -> bool:
    """Whether any of the script's running code mentions `error`, or what it derives from."""
    names = {error.__name__, error.__mro__[1].__name__}
    for frame, _ in traceback.walk_stack(None):
        if origins.is_users_namespace(frame.f_globals):
            found = origins.names_in(frame.f_code)
            if not names.isdisjoint((*found.globals, *found.attributes)):
                return True
    return False


def _attempt(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[bool, Any]:
    try:
        return True, function(*args, **kwargs)
    except Exception as error:
        return False, error


class _ImmediateQueue:
    def __init__(self, pending: dict[int, Any]) -> None:
        self._pending = pending

    def put(self, work: tuple[Any, Any]) -> None:
        tasks, set_length = work
        count = 0
        for job, part, function, args, kwargs in tasks:
            self._pending[job]._set(part, _attempt(function, args, kwargs))
            count += 1
        if set_length:
            set_length(count)


def become_inline_pool(pool: Any, initializer: Any, initargs: Any) -> None:
    """Keep the pool's own `map`, `imap` and `apply`, and do their tasks as they are queued."""

    def close() -> None:
        pool._state = "CLOSE"

    pool._state, pool._cache, pool._pool, pool._processes = "RUN", {}, [None], 1
    pool._change_notifier = None
    pool._taskqueue = _ImmediateQueue(pool._cache)
    pool.close = pool.terminate = close
    pool.join = lambda: None
    if initializer is not None:
        initializer(*initargs)


def become_inline_executor(executor: Any, initializer: Any, initargs: Any) -> None:
    def submit(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        succeeded, value = _attempt(function, args, kwargs)
        (future.set_result if succeeded else future.set_exception)(value)
        return future

    executor.submit, executor.shutdown = submit, lambda *_, **__: None
    executor._max_workers = 1
    if initializer is not None:
        initializer(*initargs)
