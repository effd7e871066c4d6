"""Tell listeners when a library's import begins and ends, counting what it imports as part of it.

Every import holds its module's lock, so that is where to listen. It puts no frame on the stack
while the module runs, which would show in tracebacks and misplace warnings.
"""

import _thread
from typing import Any, Protocol

from .._patching.installation import installation
from .._patching.patches import Scope
from .index import module_index


class Listener(Protocol):
    def library_import_begins(self, name: str) -> None: ...
    def library_import_ends(self) -> None: ...


class _Import:
    def __init__(self, name: str, is_outermost: bool) -> None:
        self.name = name
        self.is_announced = is_outermost  # To the listeners, who are still owed its end.


listeners: list[Listener] = []
_in_progress: dict[int, list[_Import]] = {}  # By thread.


def is_inside_library() -> bool:
    return any(entry.is_announced for entry in _in_progress.get(_thread.get_ident(), ()))


def enter(original: Any, manager: Any) -> None:
    original(manager)
    entry = _Import(manager._name, not is_inside_library())
    _in_progress.setdefault(_thread.get_ident(), []).append(entry)
    for listener in listeners if entry.is_announced else ():
        listener.library_import_begins(entry.name)


def _end(entry: _Import) -> None:
    """What listeners import meanwhile counts as part of it."""
    try:
        for listener in reversed(listeners) if entry.is_announced else ():
            listener.library_import_ends()
    finally:
        entry.is_announced = False


def leave(original: Any, manager: Any, *details: Any) -> None:
    imports = _in_progress.get(_thread.get_ident())
    try:
        if imports:
            _end(imports[-1])
    finally:
        if imports:
            imports.pop()
        if not imports:
            _in_progress.pop(_thread.get_ident(), None)
        original(manager, *details)


def _turns_out_to_be_users(name: str) -> None:
    """Unless a library is importing it, what the module does is the script's doing."""
    for entry in _in_progress.get(_thread.get_ident(), ()):
        if f"{entry.name}.".startswith(f"{name}."):
            _end(entry)


def listen(listener: Listener) -> None:
    installation.engage(Scope.WATCHING)
    if _turns_out_to_be_users not in module_index.on_load:
        module_index.on_load.append(_turns_out_to_be_users)
    if listener not in listeners:
        listeners.append(listener)
