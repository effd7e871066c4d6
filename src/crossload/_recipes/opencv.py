"""OpenCV's generator, whose state can be set from a seed but never read."""

import sys
from typing import Any


class Generator:
    """What is known of it in this process."""

    def __init__(self) -> None:
        self.seed: int | None = 0  # As it starts. None: it has been drawn from since.
        self._before_jobs: list[int | None] = []

    def set_seed(self, original: Any, seed: int) -> None:
        original(seed)
        self.seed = seed

    def draw(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self.seed = None
        return original(*args, **kwargs)

    def start_job(self, parents_seed: int | None) -> None:
        """From the parent's state if that is known, and else from this worker's own."""
        self._before_jobs = self._before_jobs or [self.seed]
        seed = self._before_jobs[0] if parents_seed is None else parents_seed
        if seed is not None:
            sys.modules["cv2"].setRNGSeed(seed)

    def can_start_again(self) -> bool:
        return None not in self._before_jobs


generator = Generator()
