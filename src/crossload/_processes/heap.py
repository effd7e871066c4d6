"""glibc returns each large block to the system, so every batch would fault its pages anew."""

import ctypes
import sys

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


class Heap:
    """Of this process. A forked child inherits the setting along with this note of it."""

    _is_kept = False

    def keep_freed(self) -> None:
        if not self._is_kept and sys.platform == "linux":
            self._is_kept = True
            if tune := getattr(ctypes.CDLL(None), "mallopt", None):
                tune(_M_MMAP_MAX, 0)
                tune(_M_TRIM_THRESHOLD, 512 << 20)

    def return_freed(self) -> None:
        if self._is_kept and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)


heap = Heap()
