"""Fork, or start fresh?

Fork where Python's default is fork or forkserver. Start fresh where it is spawn, where the script
asked for spawn or forkserver, and where a library is known not to survive a fork.
"""

import os
import re
import sys
import traceback
import types
from collections.abc import Callable, Mapping
from typing import Any

from .._host import cgroups
from .._mirror import interpreter
from .._notices import announce
from .._shipping import origins, paths
from . import requests

FORK, FRESH = "fork", "spawn"
Roots = Callable[[], Mapping[str, Any]]


def default_method(package: str = "multiprocessing") -> str:
    """Without fixing the default, which would make a later `set_start_method` fail."""
    default = __import__(f"{package}.context").context._default_context
    return default.get_start_method(allow_none=True) or default._default_context._name


def platform_default() -> str:
    return __import__("multiprocessing.context").context._default_context._default_context._name


def possible_tasks() -> dict[str, Any]:
    """The user's functions and classes, but for those that are making the pool."""
    running = {frame.f_code for frame, _ in traceback.walk_stack(None)}
    return {
        f"{module}.{name}": value
        for module in interpreter.survey().users
        for name, value in list(origins.namespace_of(sys.modules.get(module)).items())
        if issubclass(type(value), type | types.FunctionType)
        and getattr(value, "__code__", None) not in running
    }


def all_user_code() -> dict[str, Any]:
    modules = list(sys.modules.items())
    return {n: m for n, m in modules if origins.of_module(n) is not origins.Origin.LIBRARY}


def choose(method: str, roots: Roots | None = None) -> str:
    """`roots` leads to what the workers will use. Without it, hazards are not looked for."""
    if method == "forkserver" and (method in requests.asked or _accelerator_is_started()):
        return FRESH
    if method == "spawn" or not hasattr(os, "fork"):
        return FRESH
    if roots and (library := _hazard(roots)):
        announce(
            f"hazard {library}",
            f"starting workers fresh rather than forking them, because they use {library}, "
            "whose threads are running and do not survive a fork",
        )
        return FRESH
    return FORK


def _accelerator_is_started() -> bool:
    """Stock forkserver lets workers use it, so forking instead must not take that away."""
    return any(
        getattr(sys.modules.get(f"torch.{name}"), "_initialized", False) for name in ("cuda", "xpu")
    )


def _polars_is_running() -> bool:
    try:
        tasks = os.listdir("/proc/self/task")
    except OSError:
        return True
    names = (cgroups.read_text(f"/proc/self/task/{task}/comm") for task in tasks)
    return any(re.match(r"polars-\d|async-exec", name) for name in names)  # Others start at import.


def _numba_is_running() -> bool:
    return getattr(sys.modules.get("numba.np.ufunc.parallel"), "_threading_layer", None) == "omp"


def _hazard(roots: Roots) -> str | None:
    """Only a library that the workers can reach counts: fork carries more than a mirror can."""
    checks = {"polars": _polars_is_running, "numba": _numba_is_running}
    live = {name for name, check in checks.items() if name in sys.modules and check()}
    for value, _ in paths.walk(roots()) if live else ():
        if origins.is_module(value):
            module = origins.namespace_of(value).get("__name__")
        else:
            module = value.__module__ if type(value) in (type, types.FunctionType) else None
        if (package := str(module).partition(".")[0]) in live:
            return package
    return None
