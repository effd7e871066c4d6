"""Hugging Face datasets: the shards of `map`, `filter`, `from_generator` and `save_to_disk`.

Each becomes a worker in a group, in place of a pool, a manager and dill. Fingerprints are computed
before any of this, by datasets itself, so they and the cache are as without crossload.
"""

import functools
import os
from collections.abc import Iterable, Iterator
from typing import Any


class ShardPool:
    """Starts nothing. If used as more than a token, it becomes the pool that was asked for."""

    def __init__(self, make_pool: Any, method: str | None, *args: Any, **kwargs: Any) -> None:
        self.method = method
        self.size = args[0] if args else kwargs.get("processes")
        self.environment = dict(os.environ)  # datasets changes it only while it makes the pool.
        self._make = functools.partial(make_pool, *args, **kwargs)
        self.real: Any = self._make() if len(args) > 1 or kwargs.keys() - {"processes"} else None

    def __getattr__(self, name: str) -> Any:
        if name in ("close", "join", "terminate") and self.real is None:
            return lambda: None
        self.real = self.real or self._make()
        return getattr(self.real, name)

    def __enter__(self) -> "ShardPool":
        return self

    def __exit__(self, *_: object) -> None:
        self.terminate()


class Multiprocess:
    """The module, or one of its contexts, as datasets sees it."""

    def __init__(self, real: Any, method: str | None = None) -> None:
        self._real, self._method = real, method

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)

    def Pool(self, *args: Any, **kwargs: Any) -> ShardPool:
        return ShardPool(self._real.Pool, self._method, *args, **kwargs)

    def get_context(self, method: str | None = None) -> "Multiprocess":
        return Multiprocess(self._real.get_context(method), method)


def flat_map(
    original: Any, pool: Any, func: Any, *, kwargs_iterable: Iterable[Any]
) -> Iterator[Any]:
    if type(pool) is not ShardPool or pool.real is not None:
        return original(pool, func, kwargs_iterable=kwargs_iterable)
    from . import shards

    return shards.run(func, list(kwargs_iterable), pool.size, pool.method, pool.environment)


def make_pool(original: Any, *args: Any, **kwargs: Any) -> ShardPool:
    return ShardPool(original, None, *args, **kwargs)
