"""Fork, start fresh with the parent's state, or start fresh as the script asked?

A script that names spawn or forkserver gets that method's own behaviour. Where the platform chose,
it gets fork's: by forking if that is the default or is seen to be safe, and otherwise fresh.
"""

import enum
import os
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from .._inspection import script
from .._notices import announce
from .._parent_state import interpreter
from . import hazards

Roots = Callable[[], Mapping[str, Any]]


class Method(enum.Enum):
    FORK = "fork"
    FRESH = "fresh"  # With the parent's state.
    SPAWN = "spawn"  # These two keep their own.
    FORKSERVER = "forkserver"

    @property
    def own_name(self) -> str | None:
        return self.value if self in (Method.SPAWN, Method.FORKSERVER) else None


def choose(name: str, *, is_asked_for: bool = False, tasks: Roots | None = None) -> Method:
    """`tasks` leads to what a pool's workers may use: they cannot be started again if they hang."""
    if name != "fork" and is_asked_for:
        main = script.current()
        # Without a guard stock can only fail, so there is no result of its own to keep.
        return Method(name) if main is None or main.is_guarded else Method.FRESH
    if name == "spawn" or not hasattr(os, "fork"):
        return Method.FRESH
    if name == "forkserver":
        return Method.FORK if _is_safe_to_fork() else Method.FRESH
    if tasks and (library := hazards.would_hang(tasks)):
        announce(
            f"hazard {library}",
            f"starting workers fresh rather than forking them, because they use {library}, "
            "whose threads are running and do not survive a fork",
        )
        return Method.FRESH
    if tasks and (lock := hazards.held_lock(tasks)):
        announce("held lock", f"starting workers fresh, as a fork would leave {lock} held for ever")
        return Method.FRESH
    return Method.FORK


def _is_safe_to_fork() -> bool:
    return not (
        threading.active_count() > 1
        or hazards.has_native_threads()
        or hazards.has_started_accelerator()
        or hazards.has_connection()
    )


def all_user_code() -> dict[str, Any]:
    return {name: sys.modules.get(name) for name in interpreter.survey().users}
