"""Where a module comes from decides how it reaches a worker."""

import enum
import functools
import importlib
import sys
import types
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

from .. import _sources


class Origin(enum.Enum):
    LIBRARY = enum.auto()  # The worker imports it; only changed settings are carried.
    IMPORTED = enum.auto()  # The user's: the worker imports it, then gets the parent's contents.
    BY_VALUE = enum.auto()  # The script, a notebook, or any module that must not be run again.


# Once by value, always: a module that was still running at the first epoch is a script.
by_value: set[str] = {"__main__", "__mp_main__"}
_libraries: set[str] = {"builtins"}


def namespace_of(module: Any) -> dict[str, Any]:
    """The module's own dictionary, without waking a lazy module."""
    return object.__getattribute__(module, "__dict__") if is_module(module) else {}


def is_module(value: object) -> bool:
    return issubclass(type(value), types.ModuleType)


def of_module(name: Any) -> Origin:
    if type(name) is not str or name in by_value:
        return Origin.BY_VALUE
    if name in _libraries:
        return Origin.LIBRARY
    namespace = namespace_of(sys.modules.get(name))
    file, spec = namespace.get("__file__"), namespace.get("__spec__")
    if name in _sources.loaded and name in sys.modules:
        if getattr(spec, "_initializing", False):
            by_value.add(name)
            return Origin.BY_VALUE
        return Origin.IMPORTED
    package = name.rpartition(".")[0]
    if isinstance(file, str) and (
        _sources.is_library_file(file) or file.endswith(tuple(EXTENSION_SUFFIXES))
    ):
        pass
    elif file is None and (folders := _namespace_folders(spec)):
        if not any(map(_sources.is_library_file, folders)):
            return Origin.IMPORTED
    elif name.partition(".")[0] not in sys.stdlib_module_names and not (
        package and of_module(package) is Origin.LIBRARY
    ):
        return Origin.BY_VALUE
    _libraries.add(name)
    return Origin.LIBRARY


def _namespace_folders(spec: Any) -> list[str]:
    try:
        return list(spec.submodule_search_locations)
    except (AttributeError, KeyError, TypeError):
        return []


def module_with(namespace: dict[str, Any]) -> types.ModuleType | None:
    name = namespace.get("__name__")
    module = sys.modules.get(name) if type(name) is str else None
    return module if namespace_of(module) is namespace else None


def is_users_namespace(namespace: dict[str, Any]) -> bool:
    module = module_with(namespace)
    return module is None or of_module(namespace["__name__"]) is not Origin.LIBRARY


def import_module(name: str) -> Any:
    return sys.modules.get(name) or importlib.import_module(name)


def look_up(module: str, qualname: str) -> Any:
    return functools.reduce(getattr, qualname.split("."), import_module(module))


def find(module: Any, qualname: Any) -> Any:
    """What a dotted name leads to in an imported module, or None."""
    try:
        return functools.reduce(getattr, qualname.split("."), sys.modules[module])
    except Exception:
        return None


def is_named(value: Any) -> bool:
    return find(getattr(value, "__module__", None), getattr(value, "__qualname__", None)) is value


def instructions(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    """Each operation and its argument, in `code` and everything defined inside it."""
    import dis

    for instruction in dis.get_instructions(code):
        yield instruction.opname, instruction.argval
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from instructions(constant)


@functools.lru_cache(maxsize=16384)
def names_in(code: types.CodeType) -> tuple[tuple[str, ...], frozenset[str]]:
    """The globals that `code` uses, and every other name or short string that it mentions."""
    used: dict[str, None] = {}
    mentioned: set[str] = set()
    for operation, argument in instructions(code):
        if operation.endswith(("_GLOBAL", "_GLOBALS")) or operation == "LOAD_NAME":
            used[argument] = None
        elif type(argument) is str and len(argument) < 100 and "_FAST" not in operation:
            mentioned.update(argument.split("."))
    return tuple(used), frozenset(mentioned)
