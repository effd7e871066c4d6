"""A second try for what multiprocessing could not pickle, such as a lambda handed to a pool.

It is not made for a script that is ready for stock's error.
"""

import pickle
import sys
from typing import Any

from .. import _os
from .._inspection import origins
from .._pickling import instances, lazy
from .._pickling.pickler import MessagePickler
from .._pickling.receiving import class_table
from .._pickling.registry import Reduction

REFUSALS = (pickle.PicklingError, AttributeError, TypeError)
_MOST_SHARED_TENSORS = 32  # Of one worker's results. Each holds a descriptor in the parent.


class PoolGlobals:
    """Which objects the script's globals were as the latest pool started. A fork keeps them."""

    def __init__(self) -> None:
        self.identities: dict[str, int] = {}

    def note(self) -> None:
        main = lazy.present(origins.namespace_of(sys.modules.get("__main__")))
        self.identities = {name: id(value) for name, value in main.items()}


pool_globals = PoolGlobals()


class _TaskPickler(MessagePickler):
    is_whole = True

    def is_news(self, name: str, value: Any) -> bool:
        """One that the workers had from the start is theirs: an initializer may have set it."""
        return pool_globals.identities.get(name) != id(value)

    def leave_behind(self, value: Any, reason: str) -> Reduction:
        self.is_whole = False
        return super().leave_behind(value, reason)


def dumps(value: Any) -> bytes | None:
    """None unless all of it can be carried: the caller is waiting for stock's error."""
    pickler = _TaskPickler()
    try:
        data = pickler.dumps(value)
    except Exception:
        return None
    return data if pickler.is_whole else None


def result_pickler(stock: Any) -> Any:
    """`stock`, and what it needs for two kinds of result on which a pool would hang or break.

    One has a class that only a second try could send here. The other is an exception whose
    constructor does not accept its `args`.
    """

    class ResultPickler(stock):
        repairs_exceptions = True
        descriptors_left = _MOST_SHARED_TENSORS

        def reducer_override(self, value: Any) -> Reduction:
            if type(value).__name__ == "UntypedStorage" and _would_take_a_descriptor(value):
                ResultPickler.descriptors_left -= 1
                if ResultPickler.descriptors_left < 0:
                    return _storage, (bytearray(_os.bytes_at(value.data_ptr(), value.nbytes())),)
            if isinstance(value, type):
                is_repaired = class_table.has_travelled(value) and not origins.is_named(value)
            elif issubclass(type(value), BaseException):
                is_repaired = self.repairs_exceptions and _would_not_load(value)
            else:
                is_repaired = False
            return (
                (pickle.loads, (MessagePickler().dumps(value),)) if is_repaired else NotImplemented
            )

    return ResultPickler


def _would_not_load(error: BaseException) -> bool:
    return not instances.pickles_itself(type(error)) and not instances.survives_pickling(error)


def _would_take_a_descriptor(storage: Any) -> bool:
    return bool(storage.device.type == "cpu" and storage.nbytes() and not storage.is_shared())


def _storage(data: bytearray) -> Any:
    torch = origins.import_module("torch")

    return torch.frombuffer(data, dtype=torch.uint8).clone().untyped_storage()
