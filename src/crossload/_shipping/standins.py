"""What takes the place of an object that cannot be carried.

Most such objects are never used by a worker, so they must do no harm. A use raises `CarryError`
and is also reported to `on_use`, since the user's code may swallow the exception.
"""

import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

from .._errors import CarryError
from .._notices import announce
from . import origins, paths, script

roots: Mapping[str, Any] = {}  # Where the search for a used stand-in's path begins.
on_use: Callable[[CarryError], None] | None = None
made = 0


class Absence(NamedTuple):
    module: str
    qualname: str
    reason: str
    attributes: frozenset[str] | None = None  # None: any attribute might exist.
    is_always_true: bool = False
    path: str | None = None
    recipe: bytes | None = None

    @property
    def type_name(self) -> str:
        return self.qualname if self.module == "builtins" else f"{self.module}.{self.qualname}"


def describe(value: Any, reason: str) -> Absence:
    kind = type(value)
    names = {name for base in kind.__mro__ for name in vars(base)}
    return Absence(
        str(kind.__module__),
        kind.__qualname__,
        reason,
        None if "__getattr__" in names else frozenset(names | paths.attributes(value).keys()),
        is_always_true=not names & {"__bool__", "__len__"},
    )


def explanation(path: str | None, absence: Absence) -> str:
    return (
        f"{path or 'an object'} ({absence.type_name}) was needed in another process, "
        f"but could not be carried there: {absence.reason}.\n"
        "Create it in the process that uses it (in __iter__, on the first __getitem__, or in "
        "worker_init_fn), or teach crossload to rebuild it:\n"
        "    crossload.register(type(obj), lambda obj: (rebuild_function, (its, arguments)))"
    )


def absence_of(standin: "LeftBehind") -> Absence:
    return object.__getattribute__(standin, "_absence")


class UseOfStandIn(CarryError):
    """Only seen while loading, where the holder of a stand-in becomes one itself."""


def _real(self: "LeftBehind") -> Any:
    """Raises, unless the object can be made again."""
    absence, own = absence_of(self), paths.attributes(self)
    if on_use is None and absence.path is None:
        raise UseOfStandIn(absence.reason)
    if absence.recipe is not None:
        if "_remade" not in own:
            announce(
                f"remade {absence.type_name}",
                f"a {absence.type_name} cannot be carried, so workers repeat the top-level call "
                "that made it, as stock spawn would",
            )
            own["_remade"] = script.follow_recipe(absence.recipe)
        return own["_remade"]
    path = absence.path or paths.find(roots, lambda value: value is self)
    error = CarryError(explanation(path, absence))
    if on_use is not None:
        on_use(error)
    raise error


def _forward(name: str) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: getattr(_real(self), name)(*args, **kwargs)


class LeftBehind:
    def __init__(self, absence: Absence) -> None:
        global made
        made += 1
        object.__setattr__(self, "_absence", absence)

    def __getattr__(self, name: str) -> Any:
        known = absence_of(self).attributes
        if name not in known if known is not None else name.startswith("__"):
            raise AttributeError(f"{absence_of(self).qualname!r} object has no attribute {name!r}")
        return getattr(_real(self), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` takes the branch that it would take for the real object."""
        absence = absence_of(self)
        if (absence.module, absence.qualname) == ("builtins", "generator"):
            return types.GeneratorType
        found = (
            origins.find(absence.module, absence.qualname)
            if absence.module in sys.modules
            else None
        )
        return cast(type, found) if issubclass(type(found), type) else LeftBehind

    def __bool__(self) -> bool:
        return absence_of(self).is_always_true or bool(_real(self))

    def __repr__(self) -> str:
        return f"<{absence_of(self).type_name} left behind by crossload>"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return LeftBehind, (absence_of(self),)


_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift"
_USES = (
    "setattr delattr call iter next reversed len contains getitem setitem delitem enter exit "
    "await aiter anext aenter aexit lt le gt ge neg abs int float index bytes fspath array"
)
for _name in (*_USES.split(), *(side + name for name in _OPERATORS.split() for side in ("", "r"))):
    setattr(LeftBehind, f"__{_name}__", _forward(f"__{_name}__"))


def rebuild(
    function: Callable[..., Any], arguments: tuple[Any, ...], module: str, name: str
) -> Any:
    """Call a reducer's rebuilder. If that fails, the failure waits until the object is used."""
    try:
        return function(*arguments)
    except Exception as error:
        inner = next((absence_of(a).reason for a in arguments if type(a) is LeftBehind), None)
        own = isinstance(error, CarryError)
        reason = inner or (str(error) if own else f"rebuilding it raised {error!r}")
        return LeftBehind(Absence(module, name, reason))


def replace_in_place(value: Any, error: Exception) -> bool:
    """Turn a half-built object, which others already refer to, into a stand-in if it can be."""
    absence = describe(value, f"rebuilding it raised {error!r}")._replace(attributes=None)
    try:
        vars(object)["__class__"].__set__(value, LeftBehind)
    except TypeError:
        return False
    LeftBehind.__init__(value, absence)
    return True


def graft(carried: Any, own: Any, seen: set[int]) -> Any:
    """Fill the stand-ins inside `carried` with their twins from the worker's own import."""
    kind = type(own)
    if type(carried) is LeftBehind:
        return own if absence_of(carried)[:2] == (kind.__module__, kind.__qualname__) else carried
    if type(carried) is not kind or kind in paths.ATOMS or carried is own or id(carried) in seen:
        return carried
    seen.add(id(carried))
    if isinstance(carried, list) and len(carried) == len(own):
        carried[:] = [graft(a, b, seen) for a, b in zip(carried, own, strict=True)]
    elif kind is tuple and len(carried) == len(own):
        return tuple(graft(a, b, seen) for a, b in zip(carried, own, strict=True))
    pairs = [(paths.attributes(carried), paths.attributes(own))]
    for ours, theirs in [*pairs, (carried, own)] if isinstance(carried, dict) else pairs:
        for key in dict.keys(ours) & dict.keys(theirs):
            filled = graft(dict.__getitem__(ours, key), dict.__getitem__(theirs, key), seen)
            dict.__setitem__(ours, key, filled)
    return carried
