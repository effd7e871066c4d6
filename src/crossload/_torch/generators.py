"""Random generators of any of the three kinds: Python's, NumPy's and torch's."""

import itertools
import pickle
import random
import sys
from typing import Any

import torch

from .. import _os
from .._inspection import paths

_WIDEST = 50
_LARGEST_CHOSEN_SEED = 1 << 48  # An unseeded generator draws 64 bits.


def of_the_process() -> list[Any]:
    numpy = sys.modules.get("numpy.random")
    return [
        vars(random)["_inst"],
        torch.default_generator,
        *([numpy.mtrand._rand] if numpy else []),
    ]


def held_by(roots: Any, most_objects: int) -> list[Any]:
    """Not the process's own."""
    kinds: tuple[type, ...] = (random.Random, torch.Generator)
    if numpy := sys.modules.get("numpy.random"):
        kinds += (numpy.Generator, numpy.RandomState)
    nearby = itertools.islice(paths.walk(roots, _WIDEST), most_objects)
    shared = set(map(id, of_the_process()))
    return [value for value, _ in nearby if type(value) in kinds and id(value) not in shared]


def is_torch_seeded() -> bool:
    return torch.initial_seed() < _LARGEST_CHOSEN_SEED


def state_of(generator: Any) -> bytes:
    if type(generator) is torch.Generator:
        state = generator.get_state()
        return bytes(_os.bytes_at(state.data_ptr(), state.numel()))
    if type(generator) is random.Random:
        return pickle.dumps(generator.getstate())
    bits = getattr(generator, "bit_generator", None)
    return pickle.dumps(bits.state if bits else generator.get_state(legacy=False))


def set_state(generator: Any, state: bytes) -> None:
    if type(generator) is torch.Generator:
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    elif type(generator) is random.Random:
        generator.setstate(pickle.loads(state))
    elif bits := getattr(generator, "bit_generator", None):
        bits.state = pickle.loads(state)
    else:
        generator.set_state(pickle.loads(state))


def seed(generator: Any, number: int) -> None:
    if type(generator) is torch.Generator:
        generator.manual_seed(number)
    elif type(generator) is random.Random:
        generator.seed(number)
    elif bits := getattr(generator, "bit_generator", None):
        bits.state = type(bits)(number).state
    else:
        generator.seed(divmod(number, 1 << 32))
