"""Reversible replacements of other libraries' attributes.

A seam is checked before it is patched. One that has moved keeps its stock behaviour, with a notice.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from ._notices import announce

_ABSENT = object()
_applied: list[tuple[Any, str, Any, Any]] = []
_wrapped: set[tuple[int, str, str, str]] = set()


def seam_moved(seam: str) -> None:
    announce(
        f"seam {seam}",
        f"{seam} is not as crossload expects in this version of its library, "
        "so it keeps its stock behaviour",
    )


def replace(owner: Any, name: str, value: Any) -> None:
    _applied.append((owner, name, vars(owner).get(name, _ABSENT), value))
    setattr(owner, name, value)


def wrap(
    owner: Any, name: str, wrapper: Callable[..., Any], *, parameters: Iterable[str] = ()
) -> bool:
    """Route `owner.name(...)` through `wrapper(original, ...)`, keeping its name and signature.

    `parameters` are those of the original that the wrapper relies on.
    """
    original = getattr(owner, name, None)
    if not callable(original) or not _accepts(original, parameters):
        seam_moved(f"{getattr(owner, '__name__', owner)}.{name}")
        return False
    key = (
        id(owner),
        name,
        getattr(wrapper, "func", wrapper).__qualname__,
        getattr(wrapper, "func", wrapper).__module__,
    )
    if key in _wrapped:
        return True
    _wrapped.add(key)

    declared = _declaration(owner, name)
    if isinstance(declared, classmethod):
        original = declared.__func__  # A subclass must still get itself as `cls`.

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    is_special = isinstance(declared, staticmethod | classmethod)
    replace(owner, name, type(declared)(patched) if is_special else patched)
    return True


def _declaration(owner: Any, name: str) -> Any:
    holders = owner.__mro__ if isinstance(owner, type) else ()
    return next((vars(holder)[name] for holder in holders if name in vars(holder)), None)


def _accepts(function: Any, parameters: Iterable[str]) -> bool:
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    code = getattr(function, "__code__", None)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    return all(parameter in names for parameter in parameters)


def undo_all() -> None:
    """Put the originals back, except where someone else has since patched over ours."""
    _wrapped.clear()
    while _applied:
        owner, name, original, ours = _applied.pop()
        if vars(owner).get(name) is not ours:
            continue
        if original is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, original)
