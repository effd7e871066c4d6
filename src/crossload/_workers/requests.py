"""Which start methods the script asked for by name, as opposed to getting by default."""

from types import ModuleType
from typing import Any

from .. import _import_spans, _patches

_named: set[tuple[str, str]] = set()  # Package and method, for each context that was asked for.
_set_as_default: set[str] = set()  # By package.


def _default_context(package: str) -> Any:
    return __import__(f"{package}.context").context._default_context


def default_method(package: str = "multiprocessing") -> str:
    """Without fixing the default, which would make a later `set_start_method` fail."""
    return _default_context(package).get_start_method(allow_none=True) or platform_default(package)


def platform_default(package: str = "multiprocessing") -> str:
    return _default_context(package)._default_context._name


def is_default_asked_for(package: str = "multiprocessing") -> bool:
    return package in _set_as_default or default_method(package) != platform_default(package)


def is_context_asked_for(method: str, package: str = "multiprocessing") -> bool:
    """For a context that may as well have come from `get_context()`."""
    if method == default_method(package) and is_default_asked_for(package):
        return True
    return method != platform_default(package) or (package, method) in _named


def _get_context(original: Any, context: Any, method: str | None = None) -> Any:
    if method is not None and not _import_spans.is_inside_library():
        _named.add((type(context).__module__.partition(".")[0], method))
    return original(context, method)


def record(package: ModuleType) -> None:
    def set_start_method(original: Any, method: str | None, *args: Any, **kwargs: Any) -> None:
        original(method, *args, **kwargs)
        (_set_as_default.add if method else _set_as_default.discard)(package.__name__)

    _patches.wrap(package.context.BaseContext, "get_context", _get_context, parameters=["method"])
    _patches.wrap(package, "set_start_method", set_start_method, parameters=["method"])
