"""A worker's exception arrives with torch's type and wording, which scripts catch and match.

torch sends only a type and a text, and calls the one with the other. Attributes are added to that.
"""

import contextlib
import pickle
import sys
from typing import Any, NoReturn

from torch._utils import ExceptionWrapper
from torch.utils.data import get_worker_info

from .. import _patches
from .._shipping import standins
from .._shipping.pickler import MessagePickler, Pickler
from .._shipping.registry import Reduction, reduces
from .._workers import diagnosis, seats
from . import mixed_devices


def _remember(original: Any, wrapper: Any, exc_info: Any = None, *args: Any, **kwargs: Any) -> None:
    error = (exc_info or sys.exc_info())[1]
    if seats.current is None or error is None:
        return original(wrapper, exc_info, *args, **kwargs)
    mixed_devices.annotate(error)
    original(wrapper, exc_info, *args, **kwargs)
    if misuse := standins.refused_in(error):
        seats.current.venue.fail(misuse)
    if advice := diagnosis.commit_advice(error, getattr(get_worker_info(), "num_workers", 1)):
        wrapper.exc_msg += advice
    own = {name: value for name, value in vars(error).items() if name != "__notes__"}
    with contextlib.suppress(Exception):
        wrapper.attributes = MessagePickler().dumps(own, {"exception": own})
    return None


def join() -> None:
    _patches.wrap(ExceptionWrapper, "__init__", _remember, parameters=["exc_info"])


class _WithAttributes(ExceptionWrapper):
    def reraise(self) -> NoReturn:
        try:
            super().reraise()
        except BaseException as reraised:
            with contextlib.suppress(Exception):
                for name, value in pickle.loads(self.attributes).items():
                    vars(reraised).setdefault(name, value)
            raise
        raise AssertionError("torch always raises")


def _with_attributes(state: dict[str, Any]) -> _WithAttributes:
    wrapper = _WithAttributes.__new__(_WithAttributes)
    wrapper.__dict__.update(state)
    return wrapper


@reduces(ExceptionWrapper)
def _reduce_wrapper(pickler: Pickler, wrapper: Any) -> Reduction:
    return (
        (_with_attributes, (vars(wrapper),)) if hasattr(wrapper, "attributes") else NotImplemented
    )
