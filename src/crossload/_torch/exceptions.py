"""A worker's exception arrives with its type, its attributes and its traceback.

torch sends only a type and a text, and calls the one with the other. Where that gives the right
exception, its wording is kept, since scripts match on it.
"""

import pickle
import sys
import types
from typing import Any, NoReturn

from torch._utils import ExceptionWrapper
from torch.utils.data import get_worker_info

from .. import _patches
from .._errors import RemoteTraceback
from .._shipping.pickler import MessagePickler, Pickler
from .._shipping.registry import Reduction, reduces
from .._workers import diagnosis, seats
from . import mixed_devices


def _remember(original: Any, wrapper: Any, exc_info: Any = None, *args: Any, **kwargs: Any) -> None:
    error = (exc_info or sys.exc_info())[1]
    if seats.current is not None and error is not None:
        mixed_devices.annotate(error)
    original(wrapper, exc_info, *args, **kwargs)
    if seats.current is not None and error is not None:
        if advice := diagnosis.commit_advice(error, getattr(get_worker_info(), "num_workers", 1)):
            wrapper.exc_msg += advice
        wrapper.pickled = MessagePickler().dumps(error, {"exception": error})


def join() -> None:
    _patches.wrap(ExceptionWrapper, "__init__", _remember, parameters=["exc_info"])


def _is_just_a_message(error: BaseException) -> bool:
    kind = type(error)
    own_code = any(
        type(getattr(kind, n)) is types.FunctionType for n in ("__init__", "__new__", "__str__")
    )
    structured = UnicodeError, ImportError, SyntaxError, StopIteration
    is_text = len(error.args) < 2 and all(type(argument) is str for argument in error.args)
    return (
        not own_code
        and not hasattr(error, "exceptions")
        and (kind is KeyError or (is_text and not isinstance(error, structured)))
    )


class _Carried(ExceptionWrapper):
    def reraise(self) -> NoReturn:
        heading = f"Caught {self.exc_type.__name__} {self.where}.\nOriginal {self.exc_msg}"
        try:
            error = pickle.loads(self.pickled)
        except Exception:
            error = None
        if isinstance(error, BaseException) and not _is_just_a_message(error):
            try:
                raise error from RemoteTraceback(heading)
            finally:
                del error  # No cycle through this frame, so the iterator is freed promptly.
        try:
            super().reraise()
        except BaseException as reraised:
            own = {k: v for k, v in getattr(error, "__dict__", {}).items() if k != "__notes__"}
            vars(reraised).update(own)
            raise
        raise AssertionError("torch always raises")


def _carried(state: dict[str, Any]) -> _Carried:
    wrapper = _Carried.__new__(_Carried)
    wrapper.__dict__.update(state)
    return wrapper


@reduces(ExceptionWrapper)
def _reduce_wrapper(pickler: Pickler, wrapper: Any) -> Reduction:
    return (_carried, (vars(wrapper),)) if hasattr(wrapper, "pickled") else NotImplemented
