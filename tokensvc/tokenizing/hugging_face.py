"""Count with Hugging Face's `tokenizers`, before its version 1.0 and since."""

from collections.abc import Callable
from functools import partial
from typing import Any


def token_counter(tokenizer: Any) -> Callable[[str], int]:
    """Nothing is added to a text or cut from it, and the names of special tokens in it are text."""
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0
        options = {"encode_special_tokens": True, "padding": None, "truncation": None}
        encode = partial(tokenizer.compile().encode, add_special_tokens=False, **options)
    else:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        encode = partial(tokenizer.encode, add_special_tokens=False)
    return lambda text: len(encode(text))
