"""Which file a path led to, so that a worker can tell whether it still does."""

import contextlib
import os
import sys
from typing import Any, NamedTuple

from .. import _os
from .._errors import CarryError


def open_again(path: str, flags: int) -> int:
    if sys.platform == "win32":
        # Only an opener that allows deletion may join one that holds a temporary file.
        import _winapi

        access = _winapi.GENERIC_READ | (_winapi.GENERIC_WRITE if flags & os.O_RDWR else 0)
        share_everything = 7
        handle = _winapi.CreateFile(path, access, share_everything, 0, _winapi.OPEN_EXISTING, 0, 0)
        return _os.descriptor_of(handle)
    return os.open(path, flags & ~(os.O_CREAT | os.O_TRUNC | os.O_EXCL | os.O_NOFOLLOW))


class FileIdentity(NamedTuple):
    path: str
    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, path: Any, status: os.stat_result | None = None) -> "FileIdentity":
        status = status or os.stat(path)
        if not status.st_ino:  # On Windows, `stat` gives up on the index of a file that is in use.
            with contextlib.suppress(OSError), open(path, "rb", 0, opener=open_again) as file:
                status = os.fstat(file.fileno())
        return cls(
            os.path.abspath(os.fsdecode(path)), status.st_ino, status.st_size, status.st_mtime_ns
        )

    def verify(self, *, unchanged: bool = False) -> str:
        """The path, if it still leads to this file. `unchanged` is for readers with an index."""
        try:
            now = FileIdentity.of(self.path)
        except OSError:
            raise CarryError(f"its file {self.path} was deleted after it was opened") from None
        if now.inode != self.inode or ((unchanged or not self.inode) and now != self):
            raise CarryError(f"its file {self.path} was replaced after it was opened")
        return self.path
