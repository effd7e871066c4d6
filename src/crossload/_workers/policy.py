"""What differs between kinds of workers: their name, and whether their work may be repeated."""

from collections.abc import Callable
from typing import Any, NamedTuple


def _no_words(pid: int, code: int) -> str:
    return ""


class Policy(NamedTuple):
    noun: str  # "DataLoader worker"
    describe: Callable[[Any, int], str]  # From a task and `Progress.sample`: "loading sample 7".
    not_replayable: str = ""  # Why, if so.
    repeats_results: bool = True  # Whether a replay gives the same results in the same order.
    stock_words: Callable[[int, int], str] = _no_words  # For a death; scripts match them.
