"""Decide whether what multiprocessing could not pickle is carried, or gets stock's error."""

import pickle
import sys
import threading
from typing import Any

from .._inspection import handlers
from .._pickling.pickler import MessagePickler
from .._pickling.registry import Call
from . import task_pickling

_MOST_REMEMBERED = 1000


class Submissions:
    """Where this process hands tasks to pools. A forked child runs the same lines, and keeps it."""

    def __init__(self) -> None:
        self._expected_at: dict[tuple[Any, int], bool] = {}  # By the line that submits.
        self.left_to_stock: dict[int, Any] = {}  # The functions that were submitted there, by id.
        self.expects_bad_results = False

    def note(self, function: Any, kwargs: Any) -> None:
        """Tasks are pickled on the pool's own thread, which cannot see the script's handlers."""
        frame: Any = sys._getframe(1)
        while frame.f_back and str(frame.f_globals.get("__name__")).startswith(handlers.MACHINERY):
            frame = frame.f_back
        site = (frame.f_code, frame.f_lasti)
        if site not in self._expected_at:
            self._expected_at[site] = handlers.is_expected(*task_pickling.REFUSALS, later_too=True)
            pools = getattr(sys.modules.get("multiprocessing.pool"), "MaybeEncodingError", OSError)
            self.expects_bad_results |= handlers.is_expected(pools, RuntimeError, later_too=True)
        if self._expected_at[site] or kwargs.get("error_callback") is not None:
            self.left_to_stock[id(function)], self.expects_bad_results = function, True
            if len(self.left_to_stock) > _MOST_REMEMBERED:
                del self.left_to_stock[next(iter(self.left_to_stock))]
        else:
            self.left_to_stock.pop(id(function), None)


submissions = Submissions()


def either(carried: bytes, refusal: bytes) -> bytes:
    """A result that loads as one or the other. Only the parent sees the script's handlers."""
    return MessagePickler().dumps(Call(_choose, carried, refusal))


def _choose(carried: bytes, refusal: bytes) -> Any:
    return pickle.loads(refusal if submissions.expects_bad_results else carried)


def _functions_in(task: Any) -> list[Any]:
    """A pool's task is a tuple, and an executor's has `fn`. `map` wraps the function once more."""
    if type(task) is tuple and len(task) == 5:
        arguments = task[3]
        is_chunk = type(arguments) is tuple and arguments and type(arguments[0]) is tuple
        return [task[2], *(arguments[0][:1] if is_chunk else ())]
    return [task.fn] if type(task).__name__ == "_CallItem" else []


def dumps(pickler: type, value: Any) -> bytes | None:
    if pickler.__module__.startswith("crossload"):  # A pool's result, which has its own repairs.
        return None
    if functions := _functions_in(value):
        is_expected = any(id(function) in submissions.left_to_stock for function in functions)
    else:
        # A queue's feeder would only print the error and drop the item.
        is_feeder = threading.current_thread().name == "QueueFeederThread"
        is_expected = not is_feeder and handlers.is_expected(*task_pickling.REFUSALS)
    return None if is_expected else task_pickling.dumps(value)
