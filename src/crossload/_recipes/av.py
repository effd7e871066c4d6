"""PyAV: a stream is found again in its reopened container."""

from typing import Any

import av

from .._pickling import instances
from .._pickling.pickler import Pickler
from .._pickling.registry import Reduction, reduces


def _stream(container: Any, index: int) -> Any:
    return container.streams[index]


@reduces(av.stream.Stream)
def _reduce_stream(pickler: Pickler, stream: Any) -> Reduction:
    return instances.guarded((_stream, (stream.container, stream.index)), type(stream))
