"""What one batch cost the process that made it. Measured only for `profile` and for tuning."""

from collections.abc import Callable
from typing import NamedTuple


class BatchTiming(NamedTuple):
    loader: int
    worker: int  # -1: the training process itself.
    began: float  # By `time.perf_counter`, which all processes of a machine share.
    seconds: float  # To fetch and collate it.
    cpu: float
    queued: float  # Ready to run, but without a core. Only Linux says.
    collate: float
    transfer: float = 0.0
    slowest: tuple[float, str] = (0.0, "")  # A sample's seconds, and its index.
    lines: tuple[tuple[str, int, str, float], ...] = ()  # File, line, function and seconds.
    memory: int = 0

    @property
    def waited(self) -> float:
        """For a disk, a network or a lock."""
        return max(self.seconds - self.cpu - self.queued, 0.0)


listeners: list[Callable[[BatchTiming], None]] = []


def deliver(timing: BatchTiming) -> None:
    for listener in listeners:
        listener(timing)
