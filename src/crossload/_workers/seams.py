"""Where crossload joins multiprocessing, multiprocess and concurrent.futures.

Everything heavy is imported only when a process is started: most scripts start none.
"""

import _thread
import functools
import sys
from types import ModuleType
from typing import Any

from .. import _patches
from .._hooks import ImportHooks
from . import interrupts, lost_tasks, requests

_PROCESS_CLASSES = {
    "ForkProcess": "fork",
    "SpawnProcess": "spawn",
    "ForkServerProcess": "forkserver",
}


def _popen(package: str, method: str, original: Any, process: Any) -> Any:
    from . import popen

    return popen.start_for_stock(original, process, package, method)


def _start(module: Any, original: Any, process: Any) -> None:
    """A daemon may have children here, because they end with it."""
    config = module.current_process()._config
    if not config.get("daemon"):
        return original(process)
    from .._shipping import handlers

    if handlers.is_expected(AssertionError):
        return original(process)
    del config["daemon"]
    try:
        return original(process)
    finally:
        config["daemon"] = True


def _dumps(original: Any, pickler: type, obj: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(pickler, obj, *args, **kwargs)
    except Exception:
        from . import second_try

        if (data := second_try.dumps(pickler, obj)) is None:
            raise
        return data


def _submit(original: Any, pool: Any, function: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    if function is None:  # It was passed by keyword.
        return original(pool, *args, **kwargs)
    from . import second_try

    second_try.note_submission(pool, function, args, kwargs)
    return original(pool, function, *args, **kwargs)


def _join_package(package: ModuleType) -> None:
    requests.record(package)
    context = package.context
    for name, method in _PROCESS_CLASSES.items():
        if hasattr(context, name):
            wrapper = functools.partial(_popen, package.__name__, method)
            _patches.wrap(getattr(context, name), "_Popen", wrapper)
    _patches.wrap(context.process.BaseProcess, "start", functools.partial(_start, context.process))
    _patches.wrap(context.BaseContext, "Pool", _pool_of_context)
    if package.__name__ == "multiprocessing":  # multiprocess has dill for this.
        _patches.wrap(context.reduction.ForkingPickler, "dumps", _dumps)


def _init_pool(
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
    context, start = sizing.plan_start(
        context, package, size, is_named=_named_pools.__dict__.pop("is", False)
    )
    with start:
        return original(pool, size, initializer, initargs, maxtasksperchild, context)


_named_pools = _thread._local()


def _pool_of_context(original: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
    """`multiprocessing.Pool` was bound before this was put in place, and does not come here."""
    setattr(_named_pools, "is", True)
    return original(context, *args, **kwargs)


def _init_executor(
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
    context, start = sizing.plan_start(
        mp_context, "multiprocessing", size, is_named=mp_context is not None, can_fork=can_fork
    )
    original(executor, size, context, initializer, initargs, **options)
    start.keep_on(executor._call_queue)
    return None


def _join_pool(module: ModuleType) -> None:
    wrapper = functools.partial(_init_pool, module.__name__.partition(".")[0])
    parameters = ["processes", "initializer", "initargs", "maxtasksperchild", "context"]
    _patches.wrap(module.Pool, "__init__", wrapper, parameters=parameters)
    interrupts.join_pool(module)
    lost_tasks.join_pool(module)
    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        if module.__name__ == "multiprocessing.pool":
            _patches.wrap(module.Pool, name, _submit)


def _join_executor(module: ModuleType) -> None:
    parameters = ["max_workers", "mp_context", "initializer", "initargs"]
    _patches.wrap(module.ProcessPoolExecutor, "__init__", _init_executor, parameters=parameters)
    _patches.wrap(module.ProcessPoolExecutor, "submit", _submit)
    interrupts.join_executor(module)


def join(hooks: ImportHooks) -> None:
    for package in ("multiprocessing", "multiprocess"):
        hooks.after(package, _join_package)
        hooks.after(f"{package}.pool", _join_pool)
    hooks.after("concurrent.futures.process", _join_executor)
