"""A small file in which a worker notes what it is doing, for the parent to read if it goes quiet.

Four numbers come first. After them, faulthandler appends stacks on a crash or on request.
"""

import mmap
import os
import struct
import weakref
from typing import NamedTuple

from .. import _os

_NUMBERS = struct.Struct("4q")
WORKER, TASK, SAMPLE, ACTIVITY = range(4)
STARTING, WAITING, WORKING, READING = range(4)


class Progress(NamedTuple):
    worker: int
    task: int  # How many the worker has taken.
    sample: int  # One more than its position in the task. 0: unknown, or past the last.
    activity: int


class ProgressFile:
    """The parent's end."""

    def __init__(self) -> None:
        self.fd = _os.anonymous_file()
        self.close = weakref.finalize(self, os.close, self.fd)
        self.close.atexit = False
        os.write(self.fd, bytes(_NUMBERS.size))
        self._stacks_read = _NUMBERS.size

    def _read(self, start: int) -> bytes:
        with mmap.mmap(self.fd, 0, access=mmap.ACCESS_READ) as contents:
            return contents[start:]

    def progress(self) -> Progress:
        return Progress(*_NUMBERS.unpack_from(self._read(0)))

    def new_stacks(self) -> str:
        text = self._read(self._stacks_read)
        self._stacks_read += len(text)
        lines = text.decode(errors="replace").splitlines()
        return "\n".join(
            line for line in lines if line and not line.startswith("Extension modules")
        )


def open_notes(fd: int) -> memoryview:
    """The worker's end: assign to it by WORKER, TASK, SAMPLE and ACTIVITY."""
    return memoryview(mmap.mmap(fd, _NUMBERS.size)).cast("q")
