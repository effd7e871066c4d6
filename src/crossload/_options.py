"""The flags of `crossload run`. They travel in the environment, so every rank inherits them."""

import functools
import os
from typing import NamedTuple

_DEVICE, _THREADS, _QUIET = "CROSSLOAD_DEVICE", "CROSSLOAD_THREADS", "CROSSLOAD_QUIET"


class Options(NamedTuple):
    device: str | None = None
    threads: int | None = None
    quiet: bool = False

    def as_environment(self) -> dict[str, str]:
        values = {_DEVICE: self.device, _THREADS: self.threads, _QUIET: int(self.quiet)}
        return {name: str(value) for name, value in values.items() if value}


def current() -> Options:
    threads = os.environ.get(_THREADS, "")
    return Options(
        device=os.environ.get(_DEVICE) or None,
        threads=(int(threads) or None) if threads.isdecimal() else None,
        quiet=os.environ.get(_QUIET) == "1",
    )


@functools.cache
def hash_seed() -> str:
    """This interpreter's, if it had one when first asked: scripts often assign the variable later.

    Otherwise a random one, so that all workers at least agree with each other.
    """
    seed = os.environ.get("PYTHONHASHSEED", "")
    return seed if seed.isdecimal() else str(int.from_bytes(os.urandom(4), "little") or 1)
