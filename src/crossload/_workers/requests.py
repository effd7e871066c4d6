"""Which start methods the script asked for by name, as opposed to getting by default."""

from types import ModuleType
from typing import Any

from .. import _patches

asked: set[str] = set()


def _get_context(original: Any, context: Any, method: str | None = None) -> Any:
    if method is not None:
        asked.add(method)
    return original(context, method)


def record(package: ModuleType) -> None:
    """`set_start_method` goes through here too."""
    _patches.wrap(package.context.BaseContext, "get_context", _get_context, parameters=["method"])
