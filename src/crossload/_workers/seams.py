"""Where crossload joins multiprocessing, multiprocess and concurrent.futures.

Everything heavy is imported only when a process is started: most scripts start none.
"""

import functools
import sys
from types import ModuleType
from typing import Any

from .. import _patches
from .._hooks import ImportHooks
from . import interrupts, requests

_PROCESS_CLASSES = {
    "ForkProcess": "fork",
    "SpawnProcess": "spawn",
    "ForkServerProcess": "forkserver",
}


def _popen(method: str, original: Any, process: Any) -> Any:
    from . import popen

    return popen.start(original, process, method)


def _start(module: Any, original: Any, process: Any) -> None:
    """A daemon may have children here, because they end with it."""
    config = module.current_process()._config
    is_daemon = config.pop("daemon", False)
    try:
        original(process)
    finally:
        if is_daemon:
            config["daemon"] = True


def _dumps(original: Any, pickler: type, obj: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(pickler, obj, *args, **kwargs)
    except Exception:
        from .._shipping import tasks

        if (data := tasks.dumps(obj)) is None:
            raise
        return data


def _join_package(package: ModuleType) -> None:
    requests.record(package)
    context = package.context
    for name, method in _PROCESS_CLASSES.items():
        if hasattr(context, name):
            _patches.wrap(getattr(context, name), "_Popen", functools.partial(_popen, method))
    _patches.wrap(context.process.BaseProcess, "start", functools.partial(_start, context.process))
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
    if not isinstance(pool, sys.modules[f"{package}.pool"].ThreadPool):
        from . import sizing

        wanted, processes = processes, sizing.fit(sizing.POOL, processes)
        if processes == 0 != wanted:
            return sizing.become_inline_pool(pool, initializer, initargs)
        context = sizing.context_for(context, package)
    return original(pool, processes, initializer, initargs, maxtasksperchild, context)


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
    if size == 0 != max_workers:
        return sizing.become_inline_executor(executor, initializer, initargs)
    if options.get("max_tasks_per_child") is None:
        mp_context = sizing.context_for(mp_context, "multiprocessing")
    return original(executor, size, mp_context, initializer, initargs, **options)


def _join_pool(module: ModuleType) -> None:
    wrapper = functools.partial(_init_pool, module.__name__.partition(".")[0])
    parameters = ["processes", "initializer", "initargs", "maxtasksperchild", "context"]
    _patches.wrap(module.Pool, "__init__", wrapper, parameters=parameters)
    interrupts.join_pool(module)


def _join_executor(module: ModuleType) -> None:
    parameters = ["max_workers", "mp_context", "initializer", "initargs"]
    _patches.wrap(module.ProcessPoolExecutor, "__init__", _init_executor, parameters=parameters)
    interrupts.join_executor(module)


def join(hooks: ImportHooks) -> None:
    for package in ("multiprocessing", "multiprocess"):
        hooks.after(package, _join_package)
        hooks.after(f"{package}.pool", _join_pool)
    hooks.after("concurrent.futures.process", _join_executor)
