"""Up to Python 3.12, a dictionary has a number that changes whenever it does.

NumPy reads those of all libraries in a fiftieth of the time that comparing their contents takes.
"""

import array
import ctypes
import functools
import sys
import types
from typing import Any

_WORD = 8
_OFFSET = object.__basicsize__ + _WORD  # After the header and the count of entries.


def _place_of(table: dict[Any, Any]) -> int:
    return (id(table) + _OFFSET) // _WORD - 1


def _read(numpy: Any, places: bytes) -> Any:
    """Through a view of the address space, which must not be left for anyone to find."""
    view = {"shape": (1 << 54,), "typestr": "=u8", "data": (_WORD, True), "version": 3}
    words = numpy.asarray(types.SimpleNamespace(__array_interface__=view))
    return words[numpy.frombuffer(places, numpy.int64)]


@functools.cache
def _are_kept(numpy: Any) -> bool:
    """On Python 3.13, setting an attribute leaves the version of the instance's dictionary."""
    if sys.version_info >= (3, 13) or ctypes.sizeof(ctypes.c_void_p) != _WORD:
        return False
    table, seen = {"name": 0}, []
    for value in (0, 1, 0):
        table["name"] = value
        seen += _read(numpy, array.array("q", [_place_of(table)]).tobytes()).tolist()
    return bool(seen[0] < seen[1] < seen[2])


def _loaded_numpy() -> Any:
    """It is never imported for this."""
    numpy = sys.modules.get("numpy")
    is_ready = not getattr(getattr(numpy, "__spec__", None), "_initializing", True)
    return numpy if is_ready else None


class Versions:
    """Of dictionaries that are kept alive elsewhere, numbered as they are added."""

    def __init__(self) -> None:
        self._places, self._settled = array.array("q"), array.array("Q")

    def add(self, table: dict[Any, Any]) -> None:
        self._settled.append(0)
        self._places.append(_place_of(table))

    def unsettled(self) -> dict[int, int] | None:
        """By number, the versions that are not the ones last settled. None if nobody can tell."""
        numpy = _loaded_numpy()
        if numpy is None or not _are_kept(numpy):
            return None
        now = _read(numpy, self._places.tobytes())
        settled = numpy.frombuffer(self._settled.tobytes(), numpy.uint64)
        numbers = (now != settled[: len(now)]).nonzero()[0]
        return dict(zip(numbers.tolist(), now[numbers].tolist(), strict=True))

    def settle(self, number: int, version: int) -> None:
        self._settled[number] = version
