"""Calls from a worker to its parent, for what is fetched only when it turns out to be needed."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from .._errors import CarryError
from .parcel import Parcel, ParcelPickler


class Parent(Protocol):
    def ask(self, function: Callable[..., Parcel | None], *arguments: Any) -> list[Any]:
        """Call `function` there, and return the loaded contents of the parcel that it makes."""

    def tell(self, function: Callable[..., object], *arguments: Any) -> None:
        """Call `function` there, without waiting."""


parent: Parent | None = None


def require_parent(what: str) -> Parent:
    if parent is None:
        raise CarryError(
            f"{what} is still in the training process, which this one cannot reach. "
            "Use it once in the worker before starting other processes from there."
        )
    return parent


class _Offer:
    def __init__(self, value: Any) -> None:
        self.value = value


_offers: "weakref.WeakValueDictionary[int, _Offer]" = weakref.WeakValueDictionary()
_keys = itertools.count()


def offer(pickler: ParcelPickler, value: Any) -> int:
    """A key by which the parcel's receivers can refer to `value`, for as long as it lives."""
    key = next(_keys)
    _offers[key] = held = _Offer(value)
    pickler.hold(held)
    return key


def offered(key: int) -> Any:
    return _offers[key].value
