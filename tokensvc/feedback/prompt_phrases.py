"""Find the passages of an error that also stand in the prompt, however they were escaped, spaced or cut."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from tokensvc.feedback.error_text import plain

# Scripts that have no spaces are read a character at a time.
_WORD = re.compile(r"[A-Za-z0-9]+|[^\W_]")
_PHRASE_WORDS = 3
_MAX_PROMPT_CHARACTERS = 4_000_000
_MIN_ENCODED_CHARACTERS = 10_000
# What a filter leaves where it has hidden a word or an address.
_MASK = re.compile(r"\W*(?:\*{3,}|[\[<][A-Z_ ]+\d*[\]>])\W*")

_Phrase = tuple[str, ...]


class Passage(NamedTuple):
    start: int
    end: int
    opens_text: bool  # a text of the prompt starts with it
    closes_text: bool


class PromptPhrases:
    def __init__(self, request: object, statements: Iterable[str]) -> None:
        """Keeps only the phrases that the statements have too."""
        wanted = {phrase for statement in statements for phrase in _phrases(statement)}
        self._shared: set[_Phrase] = set()
        self._first: set[_Phrase] = set()
        self._last: set[_Phrase] = set()
        for text in _texts_in(request):
            phrases = _phrases(plain(text))
            self._shared.update(wanted.intersection(phrases))
            self._first.update(phrases[:1])
            self._last.update(phrases[-1:])

    def passages_in(self, statement: str) -> list[Passage]:
        words = list(_WORD.finditer(statement))
        passages: list[Passage] = []
        for index, phrase in enumerate(_phrases(statement)):
            if phrase in self._shared:
                start, end = words[index].start(), words[index + _PHRASE_WORDS - 1].end()
                passage = Passage(start, end, phrase in self._first, phrase in self._last)
                if passages and (start < passages[-1].end or _MASK.fullmatch(statement, passages[-1].end, start)):
                    passage = passages.pop()._replace(end=end, closes_text=passage.closes_text)
                passages.append(passage)
        return passages


def _phrases(text: str) -> list[_Phrase]:
    words = [word.lower() for word in _WORD.findall(text)]
    return list(zip(*(words[offset:] for offset in range(_PHRASE_WORDS)), strict=False))


def _texts_in(request: object) -> Iterator[str]:
    """The newest first, as those are what a gateway quotes."""
    pending, room = [request], _MAX_PROMPT_CHARACTERS
    while pending and room > 0:
        value, room = pending.pop(), room - 1
        if isinstance(value, bytes):
            try:
                pending.append(json.loads(value))
            except (ValueError, RecursionError):
                pending.append(value.decode(errors="replace"))
        elif isinstance(value, Mapping):
            pending.extend(value.values())
        elif isinstance(value, list | tuple):
            pending.extend(value)
        elif isinstance(value, str) and not _is_encoded(value):
            yield value[:room]
            room -= len(value)


def _is_encoded(text: str) -> bool:
    """Images and signatures can be most of a body."""
    return len(text) >= _MIN_ENCODED_CHARACTERS and text.isascii() and " " not in text
