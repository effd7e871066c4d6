"""A tokenizer's pickle is its file, which leaves out whether special tokens are split."""

from typing import Any

import tokenizers

from .._pickling import instances
from .._pickling.pickler import Pickler
from .._pickling.registry import Call, Reduction, reduces


@reduces(tokenizers.Tokenizer)
def _reduce_tokenizer(pickler: Pickler, tokenizer: Any) -> Reduction:
    is_lost = getattr(tokenizer, "encode_special_tokens", False)
    if is_lost and not pickler.is_ordinary and not pickler.is_message:
        pickler.later(Call(setattr, tokenizer, "encode_special_tokens", True))
    return instances.reduce_as_asked(pickler, tokenizer)
