"""Set a name in a module or a class, without running any code of its own."""

import gc
from typing import Any

ABSENT: Any = object()  # The value of a name that is not bound.


def bind(holder: Any, name: str, value: Any) -> None:
    """Set a global or a class attribute, without a Python metaclass having a say."""
    if isinstance(holder, dict):
        holder[name] = value
        return
    in_metaclass = (vars(base).get(name) for base in type(holder).__mro__)
    if name in ("__name__", "__class__") or any(
        isinstance(found, property) for found in in_metaclass
    ):
        import ctypes

        # Meant for instances, but assigning it would reach the metaclass's own descriptor.
        gc.get_referents(vars(holder))[0][name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(holder))
        return
    try:
        type.__setattr__(holder, name, value)
    except TypeError:  # A metaclass written in C insists on its own way.
        setattr(holder, name, value)
