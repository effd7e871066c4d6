"""Under `--workers`, each batch has a seed of its own, so it is the same whoever makes it."""

import contextlib
import hashlib
import itertools
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch

from .._inspection import paths

_NEARBY, _WIDEST = 2000, 50


def seed_of(*numbers: int) -> int:
    return int.from_bytes(hashlib.blake2s(repr(numbers).encode(), digest_size=7).digest(), "little")


class Generators:
    """The global ones, and those that a dataset or its `collate_fn` holds."""

    def __init__(self, roots: Any) -> None:
        self._numpy = sys.modules.get("numpy.random")
        found = [vars(random)["_inst"], torch.default_generator]
        kinds: tuple[type, ...] = (random.Random, torch.Generator)
        if self._numpy:
            found.append(self._numpy.mtrand._rand)
            kinds += (self._numpy.Generator, self._numpy.RandomState)
        nearby = itertools.islice(paths.walk(roots, _WIDEST), _NEARBY)
        found += (value for value, _ in nearby if type(value) in kinds)
        self._all = list({id(generator): generator for generator in found}.values())

    def seed(self, seed: int) -> None:
        for number, generator in enumerate(self._all):
            own = seed + number
            if type(generator) is torch.Generator:
                generator.manual_seed(own)
            elif type(generator) is random.Random:
                generator.seed(own)
            elif bits := getattr(generator, "bit_generator", None):
                bits.state = type(bits)(own).state
            else:
                generator.seed(divmod(own, 1 << 32))

    @contextlib.contextmanager
    def borrowed(self, seed: int) -> Iterator[None]:
        """For a batch that is made in the training process, which has its own use for them."""
        with contextlib.ExitStack() as restore:
            for generator in self._all:
                if type(generator) is random.Random:
                    restore.callback(generator.setstate, generator.getstate())
                elif bits := getattr(generator, "bit_generator", None):
                    restore.callback(setattr, bits, "state", bits.state)
                else:
                    restore.callback(generator.set_state, generator.get_state())
            self.seed(seed)
            yield
