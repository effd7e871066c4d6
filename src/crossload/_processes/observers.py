"""For scripts that look at their child processes, or wait for all of them."""

from typing import Any

from .children import children


def note_process(original: Any, process: Any, pid: Any = None, *args: Any, **kwargs: Any) -> None:
    original(process, pid, *args, **kwargs)
    if pid is not None and not children.are_watched:
        children.are_watched = any(own.child.pid == pid for own in list(children.everyone))


def wait(original: Any, *args: Any) -> Any:
    """An idle worker would keep it waiting."""
    children.end_idle()
    return original(*args)


def wait_for(original: Any, pid: int, *args: Any) -> Any:
    if pid <= 0:
        children.end_idle()
    return original(pid, *args)
