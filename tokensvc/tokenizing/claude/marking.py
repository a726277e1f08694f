"""Write in the marks that Claude's tokens hold: where words start and end, their case, and the spaces left out.

The result is that of `ctok.normalize.stream`, which explains each rule, with other characters for the marks.
A word that is one token is written as `WHOLE_WORD`, so that the tiler need not hold a piece for each.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import groupby

from ctok import constants
from ctok.normalize import _digit_border, _digit_run, _is_selector, _is_upper, _marks_like_punct, classify, mark_case

# Normalized text has none of U+0001 to U+0008, so they can be the marks. ctok's own take three bytes each, which makes
# the vocabulary half as large again in memory, and every text slower to search.
BOW, EOW, SHIFT, CAPS = "\x01", "\x02", "\x03", "\x04"
OWN_MARKS = {constants.BOW_G: BOW, constants.EOW_G: EOW, constants.SHIFT_G: SHIFT, constants.CAPS_G: CAPS}
_NUMBER_EDGE = "\x05"  # stands at both ends of a number that is marked as punctuation is
ANY_LETTERS = "\x06"
WHOLE_WORD = BOW + ANY_LETTERS + EOW
_WORD_STARTS = (BOW, SHIFT + BOW, CAPS + BOW)
_REMEMBERED_WORDS, _MAX_REMEMBERED_LENGTH = 2**15, 100


class Marker:
    def __init__(self, shortest_all_caps: int | None, frame_ends_in_space: bool, pieces: Iterable[str]) -> None:
        self._shortest_all_caps = shortest_all_caps
        self._frame_ends_in_space = frame_ends_in_space
        self._remembered_word = lru_cache(_REMEMBERED_WORDS)(self._written_word)
        classes = _character_classes()
        number, selector, new_letter = classes["number"], classes["selector"], classes["new_letter"]
        letter = classes["letter"] + new_letter
        border = classes["border"] + selector + _NUMBER_EDGE
        self._number = re.compile(f"[{number}][{number}{selector}]*")
        self._space_after_border = re.compile(f" (?<=[{border}] )(?! )")
        self._space_before_border = re.compile(f" (?=[{border}])(?!'[{letter}])")
        self._word = re.compile(f"([{letter}]+)")
        # Shorter words stay spelled out, as they may turn out to end a contraction.
        self.whole_words = frozenset(
            filter(re.compile(f"[{SHIFT}{CAPS}]?{BOW}[{letter}]{{3,}}{EOW}").fullmatch, pieces)
        )
        suffix = "|".join(constants.CONTRACTION_SUFFIXES)
        after_new_letter = f"|(?<=[{new_letter}]...)" if new_letter else ""
        self._contraction = re.compile(f"'{BOW}(?=(?:{suffix}){EOW})(?!(?<=[{border}]..){after_new_letter})")

    def mark(self, text: str, starts_with_space: bool) -> str:
        """`text` is normalized, and `starts_with_space` tells how it was before."""
        if not self._frame_ends_in_space:
            return self._mark(text)
        if starts_with_space and text[1:2] != " ":
            text = text.removeprefix(" ")
        marked = self._mark(" " + text)[1:]
        if marked.startswith((*_WORD_STARTS, " ")):
            return marked
        # The frame's space is a mark of its own, except before an apostrophe that opens a word.
        return (" " if marked.startswith("'") else BOW) + marked

    def _mark(self, text: str) -> str:
        if not text.isascii():
            text = self._number.sub(_with_edges, text)
        text = self._space_after_border.sub(EOW + " ", text)
        text = self._space_before_border.sub(" " + BOW, text)
        parts = self._word.split(text)
        words = parts[1::2]
        are_short = max(map(len, words), default=0) <= _MAX_REMEMBERED_LENGTH
        parts[1::2] = map(self._remembered_word if are_short else self._written_word, words)
        text = self._contraction.sub("'", "".join(parts)).replace(_NUMBER_EDGE, "")
        for start in _WORD_STARTS:
            text = text.replace(f"{EOW} {start}", EOW + start)
        return text

    def _written_word(self, word: str) -> str:
        marked = self._marked_word(word)
        if marked in self.whole_words:
            return WHOLE_WORD
        # The mark of its case may be a token of its own.
        return marked[0] + WHOLE_WORD if marked[1:] in self.whole_words else marked

    def _marked_word(self, word: str) -> str:
        if word.isascii():
            if word.istitle():
                return f"{SHIFT}{BOW}{word.lower()}{EOW}"
            if word.isupper() and self._shortest_all_caps and len(word) >= self._shortest_all_caps:
                return f"{CAPS}{BOW}{word.lower()}{EOW}"
            return f"{BOW}{word}{EOW}"
        if _capitals().isdisjoint(word):
            return f"{BOW}{word}{EOW}"
        cased = mark_case(word, self._shortest_all_caps)
        return f"{OWN_MARKS[cased[0]]}{BOW}{cased[1:]}{EOW}" if cased[0] in OWN_MARKS else f"{BOW}{cased}{EOW}"


def _with_edges(number: re.Match[str]) -> str:
    return _NUMBER_EDGE + number[0] + _NUMBER_EDGE if _digit_run(number[0]) else number[0]


@cache
def _capitals() -> frozenset[str]:
    return frozenset(filter(_is_upper, map(chr, range(0x10000))))


@cache
def _character_classes() -> dict[str, str]:
    """Each as the ranges of a regular expression. No character above U+FFFF takes a mark."""
    classes: dict[str, str] = defaultdict(str)
    for name, members in groupby(map(chr, range(0x10000)), _class_of):
        run = list(members)
        classes[name] += f"{re.escape(run[0])}-{re.escape(run[-1])}"
    return classes


def _class_of(character: str) -> str:
    kind = classify.__wrapped__(character)  # its cache would keep them all
    if kind == constants.WORDY:
        # ctok knows a few letters that Python's Unicode may not. Before an apostrophe they act as punctuation.
        return "new_letter" if _marks_like_punct(character) else "letter"
    if _is_selector(character):
        return "selector"
    if _digit_border(character):
        return "border" if kind == constants.DIGIT else "number"
    return "border" if kind == constants.PUNCT or _marks_like_punct(character) else "other"
