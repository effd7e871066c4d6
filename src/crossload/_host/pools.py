"""Cap native thread pools: through the environment before they load, and by call afterwards.

Variables are set just before the first library that reads them is imported, so that whatever the
script assigns on its first lines is seen, and wins unless it cannot fit.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, MutableMapping
from types import ModuleType
from typing import Any

from .. import _patches
from .._hooks import ImportHooks
from .._notices import announce
from . import budget as budgets
from .budget import Budget
from .limits import count

_SIZES = (
    "OMP_NUM_THREADS",  # Also read by MKL, every OpenBLAS, numexpr and Arrow's CPU pool.
    "VECLIB_MAXIMUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "NUMBA_NUM_THREADS",
)
# These beat OMP_NUM_THREADS. Setting them would override a user who set only that one.
_OVERRIDES = ("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "NUMEXPR_NUM_THREADS")
# Pools that wait rather than compute, with their usual size. Only a task limit shrinks them.
_WAITING = {"ARROW_IO_THREADS": 8, "TOKIO_WORKER_THREADS": 32}
_NO_BACKGROUND_THREAD = ("JE_ARROW_MALLOC_CONF", "_RJEM_MALLOC_CONF")
_LIBRARIES = (
    *("numpy", "scipy", "torch", "sklearn", "tokenizers", "tiktoken", "safetensors", "pyarrow"),
    *("polars", "numexpr", "cv2", "numba", "faiss", "hf_xet"),
)
_OURS = "CROSSLOAD_CAPPED"  # What we set, so that a child process can tell it from the user's.
_READ_AGAIN_LATER = {"NUMBA_NUM_THREADS": "numba"}  # It raises if this changes once it runs.


def cap_environment(budget: Budget, environment: MutableMapping[str, str] = os.environ) -> None:
    ours = dict(pair.split("=", 1) for pair in environment.get(_OURS, "").split() if "=" in pair)
    forced = budget.threads is not None and budget.threads.source == "--threads"
    cap = budget.threads.amount if budget.threads else budget.cores
    before = dict(ours)
    for name in (*_SIZES, *_OVERRIDES):
        text = environment.get(name, "")
        chosen = count(text.partition(",")[0])
        if environment is os.environ and _READ_AGAIN_LATER.get(name) in sys.modules:
            continue
        if chosen is None:
            if budget.threads is None or name in _OVERRIDES:
                continue
        elif ours.get(name) == text:
            if chosen <= cap:
                continue
        elif not budget.fits(chosen):
            _announce_too_many(f"{name}={chosen}", cap, budget)
        else:
            continue
        environment[name] = ours[name] = str(cap)
    if budget.is_short_of_tasks:
        _spare_helper_threads(cap, environment)
    if ours == before:
        return
    environment[_OURS] = " ".join(f"{name}={value}" for name, value in ours.items())
    if budget.threads and not before and not forced:
        announce(
            "thread cap",
            f"native thread pools get {cap} of the {budget.cores} visible cores each, "
            f"to fit {budget.threads.source}",
        )


def force_environment(budget: Budget, environment: MutableMapping[str, str]) -> None:
    """For `--threads`, which is a newer choice than the shell's variables."""
    for name in (*_SIZES, *_OVERRIDES, _OURS):
        environment.pop(name, None)
    cap_environment(budget, environment)


def _spare_helper_threads(cap: int, environment: MutableMapping[str, str]) -> None:
    for name, usual in _WAITING.items():
        environment.setdefault(name, str(min(max(cap, 2), usual)))
    for name in _NO_BACKGROUND_THREAD:
        environment.setdefault(name, "background_thread:false")
    if cap == 1:  # Even a pool of one is a thread.
        environment["TOKENIZERS_PARALLELISM"] = "false"


def _announce_too_many(setting: str, cap: int, budget: Budget) -> None:
    source = budget.tasks.source if budget.tasks else ""
    announce("too many threads", f"{setting} does not fit {source}; using {cap}")


def cap_worker_environment(threads: int, environment: MutableMapping[str, str]) -> None:
    for name in (*_SIZES, *_OVERRIDES):
        chosen = count(environment.get(name))
        if name not in _READ_AGAIN_LATER and (chosen > threads if chosen else name in _SIZES):
            environment[name] = str(threads)
    _spare_helper_threads(threads, environment)


def cap_loaded_pools(
    threads: int, keep: Callable[[int], bool] = lambda _: False, *, after_fork: bool = False
) -> None:
    """Shrink the pools of libraries that have already read the environment."""
    if "numpy" in sys.modules or "torch" in sys.modules:
        import threadpoolctl

        for pool in threadpoolctl.ThreadpoolController().lib_controllers:
            if (pool.num_threads or 0) > threads and not keep(pool.num_threads):
                if after_fork and pool.internal_api == "openblas":
                    _shrink_stopped_openblas(pool.dynlib, threads)
                else:
                    pool.set_num_threads(threads)
    for name, getter, setter in _RESIZABLE:
        module = sys.modules.get(name)
        if hasattr(module, getter) and threads < (size := getattr(module, getter)()):
            if not keep(size):
                getattr(module, setter)(threads)


def _shrink_stopped_openblas(library: Any, threads: int) -> None:
    """Its own setter would first start all the threads that it stopped for the fork."""
    import ctypes

    for name in ("blas_num_threads", "blas_cpu_number"):
        with contextlib.suppress(ValueError):
            ctypes.c_int.in_dll(library, name).value = threads


_RESIZABLE = (
    ("torch", "get_num_threads", "set_num_threads"),
    ("pyarrow", "cpu_count", "set_cpu_count"),
    ("cv2", "getNumThreads", "setNumThreads"),
    ("numexpr", "get_num_threads", "set_num_threads"),
)


def _guard_setters(names: tuple[str, ...], budget: Budget, module: ModuleType) -> None:
    def set_threads(original: Any, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], int) and not budget.fits(args[0]):
            cap = budget.threads.amount if budget.threads else budget.cores
            _announce_too_many(f"{module.__name__}.{original.__name__}({args[0]})", cap, budget)
            args = (cap, *args[1:])
        return original(*args, **kwargs)

    for name in names:
        _patches.wrap(module, name, set_threads)


def fit(hooks: ImportHooks) -> None:
    """Keep the pools of this process within its budget, whenever their libraries load."""
    # Read once: the threads that the first library starts are part of the plan.
    budget = functools.cache(budgets.current)
    for library in _LIBRARIES:
        hooks.before(library, lambda: cap_environment(budget()))

    def guard(names: tuple[str, ...], module: ModuleType) -> None:
        if budget().is_short_of_tasks:
            _guard_setters(names, budget(), module)

    for library, _, setter in _RESIZABLE:
        also = {"torch": ("set_num_interop_threads",), "pyarrow": ("set_io_thread_count",)}
        hooks.after(library, functools.partial(guard, (setter, *also.get(library, ()))))
    if any(library in sys.modules for library in _LIBRARIES) and (threads := budget().threads):
        chosen = {count(os.environ.get(name)) for name in (*_SIZES, *_OVERRIDES)}
        cap_environment(budget())
        cap_loaded_pools(
            threads.amount,
            keep=lambda n: budget().fits(n) and (n in chosen or n < budget().cores // 2),
        )


def raise_open_file_limit() -> None:
    """macOS starts at 256 where Linux has 1,024. A script may count on that, and workers too."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 4096 if hard == resource.RLIM_INFINITY else min(hard, 4096)
    if 0 <= soft < 1024:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
