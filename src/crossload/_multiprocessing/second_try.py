"""Decide whether what multiprocessing could not pickle is carried, or gets stock's error."""

import sys
import threading
from typing import Any

from .._inspection import handlers
from . import task_pickling

_expected_at: dict[tuple[Any, int], bool] = {}  # By the line that submits.
_left_to_stock: dict[int, Any] = {}  # The functions that were submitted there, by id.
_MOST_REMEMBERED = 1000


def note_submission(pool: Any, function: Any, args: Any, kwargs: Any) -> None:
    """Tasks are pickled on the pool's own thread, where the script's handlers cannot be seen."""
    frame: Any = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(handlers.MACHINERY):
        frame = frame.f_back
    site = (frame.f_code, frame.f_lasti)
    if site not in _expected_at:
        _expected_at[site] = handlers.is_expected(*task_pickling.REFUSALS, later_too=True)
    has_callback = kwargs.get("error_callback") is not None
    if _expected_at[site] or has_callback:
        _left_to_stock[id(function)] = function
        if len(_left_to_stock) > _MOST_REMEMBERED:
            del _left_to_stock[next(iter(_left_to_stock))]
    else:
        _left_to_stock.pop(id(function), None)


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
        is_expected = any(id(function) in _left_to_stock for function in functions)
    else:
        # A queue's feeder would only print the error and drop the item.
        is_feeder = threading.current_thread().name == "QueueFeederThread"
        is_expected = not is_feeder and handlers.is_expected(*task_pickling.REFUSALS)
    return None if is_expected else task_pickling.dumps(value)
