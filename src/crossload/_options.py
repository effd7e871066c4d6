"""The flags of `crossload run`. They travel in the environment, so every rank inherits them."""

import functools
import os
from collections.abc import Mapping
from typing import NamedTuple

STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_startup")
_DEVICE, _THREADS, _QUIET = "CROSSLOAD_DEVICE", "CROSSLOAD_THREADS", "CROSSLOAD_QUIET"
_OUR_HASH_SEED = "CROSSLOAD_HASH_SEED"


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


def is_under_run(environment: Mapping[str, str]) -> bool:
    """Whether a Python that is started with these variables gets crossload."""
    return STARTUP_FOLDER in str(environment.get("PYTHONPATH", "")).split(os.pathsep)


def random_hash_seed() -> str:
    return str(int.from_bytes(os.urandom(4), "little") or 1)


def hidden_hash_seed(seed: str) -> dict[str, str]:
    """Variables that give a new interpreter this seed, without its script seeing that they do."""
    return {"PYTHONHASHSEED": seed, _OUR_HASH_SEED: seed}


@functools.cache
def hash_seed() -> str:
    """This interpreter's, if it had one when first asked: scripts often assign the variable later.

    Otherwise a random one, so that all workers at least agree with each other.
    """
    seed = os.environ.get("PYTHONHASHSEED", "")
    if os.environ.pop(_OUR_HASH_SEED, None) == seed:
        del os.environ["PYTHONHASHSEED"]
    return seed if seed.isdecimal() else random_hash_seed()
