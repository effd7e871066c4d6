"""Plain library settings: flags, limits, aliases, and registrations of one library with another.

The parent describes every such slot, and a worker compares them with its own pristine import. So no
baseline is needed, and a setting counts even if it was changed before crossload was installed.
"""

import contextlib
import enum
import functools
import pathlib
import re
import sys
import types
from typing import Any

from .._shipping import loading, origins, paths
from .watch import Holder, Kind

Description = Any  # An atom, or a tuple that starts with a tag. It can be marshalled.
NOT_PLAIN: Any = ...
ABSENT: Any = object()
_SETTER = re.compile(r"_*(set|enable|disable|use|configure|register|allow)(_|[A-Z]|$)")
_BOOKKEEPING = re.compile(r"init|loaded|registered|patched|started|warned|pid|count|addr", re.I)
_HOLDS_SETTINGS = re.compile(r"conf|setting|option|param|default|flag", re.I)
_NAMED = frozenset(
    {
        "function",
        "builtin_function_or_method",
        "cython_function_or_method",
        "_ArrayFunctionDispatcher",
    }
)


def describe(value: Any, depth: int = 2) -> Description:
    kind = type(value)
    if kind in paths.ATOMS:
        return NOT_PLAIN if kind in (str, bytes) and len(value) > 2000 else value
    if kind.__name__ in _NAMED or issubclass(kind, type):
        module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "<")
        return ("name", module, name) if type(module) is str and "<" not in name else NOT_PLAIN
    if issubclass(kind, pathlib.Path):
        return ("path", str(value))
    if issubclass(kind, enum.Enum):
        return ("name", kind.__module__, f"{kind.__qualname__}.{value._name_}")
    if not depth:
        return NOT_PLAIN
    if kind is tuple and len(value) <= 50:
        parts = [describe(part, depth - 1) for part in value]
        return NOT_PLAIN if NOT_PLAIN in parts else ("tuple", *parts)
    if kind is functools.partial:
        parts = [describe(p) for p in (value.func, value.args, tuple(value.keywords.items()))]
        return NOT_PLAIN if NOT_PLAIN in parts else ("partial", *parts)
    return NOT_PLAIN


def _realise(description: Description) -> Any:
    """Raises LookupError for a name from a module that this process has not imported."""
    if type(description) is not tuple:
        return description
    tag, *parts = description
    if tag == "name":
        found = origins.find(*parts)
        if found is None:
            raise LookupError(parts)
        return found
    if tag == "path":
        return pathlib.Path(parts[0])
    values = tuple(map(_realise, parts))
    return values if tag == "tuple" else functools.partial(values[0], *values[1], **dict(values[2]))


def may_hold_settings(module: str, holder: Holder) -> bool:
    if module.startswith("_"):  # Extension modules, whose numbers may be addresses.
        return False
    if holder.kind is Kind.INSTANCE:
        return bool(_HOLDS_SETTINGS.search(holder.path[-1]))
    if holder.kind is Kind.CONTAINER:
        name = holder.path[-1]
        return not name.startswith("_") or "regist" in name.lower()
    return True


def describe_holder(module: str, holder: Holder) -> Any:
    """A dictionary of the slots that are plain, or a list of all members if all are."""
    if not isinstance(holder.live, dict):
        members = [describe(member) for member in list(holder.live)]
        return None if NOT_PLAIN in members else members
    hidden = {Kind.MODULE: "__", Kind.CONTAINER: "\0"}.get(holder.kind, "_")
    table = {}
    for key, value in list(holder.live.items()):
        if type(key) not in paths.ATOMS or (type(key) is str and key.startswith(hidden)):
            continue
        if type(value) is types.FunctionType and holder.kind is not Kind.CONTAINER:
            if value.__name__ == key and (holder.kind is Kind.CLASS or value.__module__ == module):
                continue  # Simply defined here, as most are.
        if (description := describe(value)) is not NOT_PLAIN:
            table[key] = description
    return table


@functools.lru_cache(maxsize=256)
def _writers(module: str) -> dict[str, list[str]]:
    """For each of a module's globals, the names of its own functions that assign to it."""
    namespace = origins.namespace_of(sys.modules.get(module))
    values = list(namespace.values())
    values += [m for v in values if issubclass(type(v), type) for m in list(vars(v).values())]
    found: dict[str, list[str]] = {}
    for value in values:
        for _ in range(4):  # Through decorators, static methods and properties.
            if type(value) is types.FunctionType and value.__globals__ is namespace:
                for operation, name in origins.instructions(value.__code__):
                    if operation == "STORE_GLOBAL":
                        found.setdefault(name, []).append(value.__name__)
            is_method = type(value) in (staticmethod, classmethod)
            inner = (
                value.fget
                if type(value) is property
                else paths.attributes(value).get("__wrapped__")
            )
            if (value := value.__func__ if is_method else inner) is None:
                break
    return found


def is_constant(module: str, name: str) -> bool:
    """Whether only an import, or someone outside the module, ever assigns this global."""
    return name not in _writers(module)


def is_setting(module: str, kind: Kind, name: Any, description: Description) -> bool:
    """Tell a choice from a library's own bookkeeping, which is true of one process only.

    A choice is assigned from outside the module, or by a function that is named like a setter.
    """
    if kind is Kind.CONTAINER:
        return True
    if writers := _writers(module).get(name) if kind is Kind.MODULE else None:
        return any(_SETTER.match(writer) for writer in writers)
    if type(description) is int and name.startswith("_"):
        return False
    return not (_BOOKKEEPING.search(name) and (name.startswith("_") or not name.isupper()))


def resolve(module: str, path: tuple[str, ...]) -> Any:
    """The object at `path`, found without waking lazy modules or properties."""
    value: Any = sys.modules[module]
    for name in path:
        value = (vars(value) if issubclass(type(value), type) else paths.attributes(value))[name]
    return value


def slots_of(owner: Any, kind: Kind) -> Any:
    return (
        owner
        if kind is Kind.CONTAINER
        else vars(owner)
        if kind is Kind.CLASS
        else paths.attributes(owner)
    )


def put(owner: Any, kind: Kind, key: Any, value: Any) -> None:
    """Set a slot or, given ABSENT, remove it."""
    if kind is not Kind.CLASS:
        slots = slots_of(owner, kind)
        slots.pop(key, None) if value is ABSENT else slots.__setitem__(key, value)
    elif value is not ABSENT:
        loading.bind(owner, key, value)
    elif key in vars(owner):
        type.__delattr__(owner, key)


class Changes:
    """Changes to libraries, which can be taken back."""

    def __init__(self) -> None:
        self._undo: list[Any] = []

    def put(self, owner: Any, kind: Kind, key: Any, value: Any) -> None:
        previous = slots_of(owner, kind).get(key, ABSENT)
        put(owner, kind, key, value)
        self._undo.append(functools.partial(put, owner, kind, key, previous))

    def fill(self, container: Any, members: list[Any]) -> None:
        self._undo.append(functools.partial(_fill, container, list(container)))
        _fill(container, members)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()

    def apply(self, module: str, table: dict[tuple[str, ...], tuple[int, Any]]) -> None:
        for path, (kind, described) in table.items():
            with contextlib.suppress(LookupError, TypeError, AttributeError):
                self._apply_to(module, resolve(module, path), Kind(kind), described)

    def _apply_to(self, module: str, owner: Any, kind: Kind, described: Any) -> None:
        if type(described) is list:
            own = [describe(member) for member in owner]
            if type(owner) is set and not set(described) <= set(own):
                self.fill(owner, [*owner, *map(_realise, described)])
            elif type(owner) is list and own != described and not set(described) < set(own):
                self.fill(owner, [_realise(member) for member in described])
            return
        slots = slots_of(owner, kind)
        for key, description in described.items():
            own = describe(slots[key]) if key in slots else ABSENT
            if own != description and is_setting(module, kind, key, description):
                with contextlib.suppress(LookupError):
                    self.put(owner, kind, key, _realise(description))


def _fill(container: Any, members: list[Any]) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(members)
