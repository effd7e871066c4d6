"""The actions of the patches to multiprocessing, multiprocess and concurrent.futures.

Everything heavy is imported only when a process is started: most scripts start none.
"""

import _thread
import sys
from typing import Any

_PROCESS_CLASSES = {
    "ForkProcess": "fork",
    "SpawnProcess": "spawn",
    "ForkServerProcess": "forkserver",
}


_pool_call = _thread._local()


def popen(package: str, method: str, original: Any, process: Any) -> Any:
    from .popen import start_for_stock

    return start_for_stock(original, process, package, method)


def start(package: str, original: Any, process: Any) -> None:
    """A daemon may have children here, because they end with it."""
    config = sys.modules[package].current_process()._config
    if not config.get("daemon"):
        return original(process)
    from .._inspection import handlers

    if handlers.is_expected(AssertionError):
        return original(process)
    del config["daemon"]
    try:
        return original(process)
    finally:
        config["daemon"] = True


def dumps(original: Any, pickler: type, obj: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(pickler, obj, *args, **kwargs)
    except Exception:
        from . import second_try

        if (data := second_try.dumps(pickler, obj)) is None:
            raise
        return data


def submit(original: Any, pool: Any, function: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    if function is None:  # It was passed by keyword.
        return original(pool, *args, **kwargs)
    from . import second_try

    second_try.submissions.note(function, kwargs)
    return original(pool, function, *args, **kwargs)


def init_pool(
    package: str,
    original: Any,
    pool: Any,
    processes: int | None = None,
    initializer: Any = None,
    initargs: Any = (),
    maxtasksperchild: int | None = None,
    context: Any = None,
) -> None:
    if isinstance(pool, sys.modules[f"{package}.pool"].ThreadPool):
        return original(pool, processes, initializer, initargs, maxtasksperchild, context)
    from . import sizing

    size = sizing.fit(sizing.POOL, processes)
    if size == 0 and processes != 0:  # Nothing fits. Pool(0) itself must still get stock's error.
        return sizing.become_inline_pool(pool, initializer, initargs)
    is_named = vars(_pool_call).pop("is_named", False)
    context, decision = sizing.plan_start(context, package, size, is_named=is_named)
    with decision:
        return original(pool, size, initializer, initargs, maxtasksperchild, context)


def pool_of_context(original: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
    """`multiprocessing.Pool` was bound before this was put in place, and does not come here."""
    _pool_call.is_named = True
    return original(context, *args, **kwargs)


def init_executor(
    original: Any,
    executor: Any,
    max_workers: int | None = None,
    mp_context: Any = None,
    initializer: Any = None,
    initargs: Any = (),
    **options: Any,
) -> None:
    from . import sizing

    size = sizing.fit(sizing.EXECUTOR, max_workers)
    if size == 0 and max_workers != 0:
        return sizing.become_inline_executor(executor, initializer, initargs)
    if mp_context is None and options.get("max_tasks_per_child") is not None:
        mp_context = sys.modules["multiprocessing"].get_context("spawn")  # As stock does.
    can_fork = options.get("max_tasks_per_child") is None
    context, decision = sizing.plan_start(
        mp_context, "multiprocessing", size, is_named=mp_context is not None, can_fork=can_fork
    )
    original(executor, size, context, initializer, initargs, **options)
    decision.keep_on(executor._call_queue)
    return None
