"""What a process has running that a forked child would inherit broken."""

import _thread
import contextlib
import ctypes
import itertools
import os
import re
import socket
import stat
import sys
import threading
import types
from collections.abc import Callable, Mapping
from typing import Any

from .. import _os
from .._inspection import origins, paths
from .._machine import cgroups
from .._parent_state import interpreter
from .._parent_state.pickler import MirrorPickler

_FUTEX = {"x86_64": "202", "aarch64": "98"}
_FUTEX_WAITS, _FUTEX_COMMAND, _FUTEX_PRIVATE = (0, 9), 0x7F, 0x80
_NEARBY = 2000  # Objects.


def _thread_names() -> list[str] | None:
    try:
        tasks = os.listdir("/proc/self/task")
    except OSError:
        return None
    return [cgroups.read_text(f"/proc/self/task/{task}/comm").strip() for task in tasks]


def _polars_is_running() -> bool:
    names = _thread_names()  # It starts others as it is imported.
    return names is None or any(re.match(r"polars-\d|async-exec", name) for name in names)


def _numba_is_running() -> bool:
    return getattr(sys.modules.get("numba.np.ufunc.parallel"), "_threading_layer", None) == "omp"


def running_libraries() -> set[str]:
    checks = {"polars": _polars_is_running, "numba": _numba_is_running}
    return {name for name, check in checks.items() if name in sys.modules and check()}


def has_native_threads() -> bool:
    """Beyond those of OpenMP, BLAS and jemalloc, which a fork is known to survive."""
    import threadpoolctl

    names = _thread_names()
    if names is None or running_libraries():
        return True
    others = sum(not name.startswith("jemalloc") for name in names) - 1
    pools = threadpoolctl.threadpool_info() if others else []
    return others > sum(max(pool["num_threads"], os.cpu_count() or 1) for pool in pools)


def holds_accelerator() -> bool:
    return any(
        getattr(sys.modules.get(f"torch.{n}"), "_initialized", False) for n in ("cuda", "xpu")
    )


def has_started_accelerator() -> bool:
    """Merely asking whether there is a GPU starts its driver, which then refuses a forked child."""
    if holds_accelerator():
        return True
    with contextlib.suppress(OSError, AttributeError):
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        if driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0:
            return True
    held = (_os.path_of(fd) or "" for fd in _os.descriptors())
    return any(
        path.startswith(("/dev/nvidia-uvm", "/dev/kfd", "/dev/dri", "/dev/accel")) for path in held
    )


def has_connection() -> bool:
    """To a server. Under a fork server each worker would have made its own."""
    for fd in _os.descriptors():
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.fstat(fd).st_mode):
                with socket.socket(fileno=os.dup(fd)) as connection:
                    if connection.getpeername():  # A pair of our own has no name.
                        return True
    return False


def would_hang(tasks: Callable[[], Mapping[str, Any]]) -> str | None:
    """The library that `tasks` may use, and that a fork breaks, if they can be carried instead."""
    running = running_libraries()
    roots = tasks() if running else {}
    for value, _ in paths.walk(roots):
        if origins.is_module(value):
            module = origins.namespace_of(value).get("__name__")
        else:
            module = value.__module__ if type(value) in (type, types.FunctionType) else None
        if (package := origins.package_of(module)) in running:
            return package if _carries_whole(roots) else None
    return None


def held_lock(tasks: Callable[[], Mapping[str, Any]]) -> str | None:
    """The path of a lock of the script's that a fork would leave held for ever, if `tasks` have
    one and can be carried instead.
    """
    roots = tasks() if threading.active_count() > 1 else {}
    for value, path in itertools.islice(paths.walk(roots, _NEARBY, _is_librarys), _NEARBY):
        if _is_held(value):
            return path() if _carries_whole(roots) else None
    return None


def _is_librarys(value: Any) -> bool:
    """An event or a queue keeps held locks for those that wait on it, and means no harm."""
    module = origins.namespace_of(value).get("__name__") if origins.is_module(value) else None
    module = module or type(value).__module__
    return module != "builtins" and origins.of_module(module) is origins.Origin.LIBRARY


def _is_held(value: Any) -> bool:
    if type(value) is _thread.LockType:
        return bool(value.locked())
    is_reentrant = type(value) is type(threading.RLock())
    return is_reentrant and repr(value).startswith("<locked") and not value._is_owned()


def _carries_whole(roots: Mapping[str, Any]) -> bool:
    trial = MirrorPickler(interpreter.survey())
    trial.is_dry_run = True
    try:
        trial.add(dict(roots))
        trial.add_reached_attributes()
        return not trial.left_behind
    finally:
        trial.discard()


def _waits_for_a_thread(folder: str) -> bool:
    call = cgroups.read_text(f"{folder}/syscall").split()
    if len(call) < 5 or call[0] != _FUTEX.get(os.uname().machine):
        return False
    operation, timeout = int(call[2], 16), int(call[4], 16)
    is_private = bool(operation & _FUTEX_PRIVATE)
    return is_private and operation & _FUTEX_COMMAND in _FUTEX_WAITS and not timeout


def is_deadlocked(pid: int) -> bool:
    """Whether each of its threads waits, with no timeout, for another of the same process."""
    try:
        tasks = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return False
    return bool(tasks) and all(_waits_for_a_thread(f"/proc/{pid}/task/{task}") for task in tasks)
