"""Claude counts equal to ctok's, cached by word.

No Claude token spans the end of a word, or either end of a number. So a text is cut there, and each distinct piece is
counted once, behind one letter or digit that stands for what came before it.
"""

import re
from collections.abc import Callable

from tokensvc.right_of_way import right_of_way

# ASCII white space and punctuation, but not the apostrophe, which can join a word.
SEPARATOR = r"[ \n\t!-&(-/:-@\[-`{-~]"

# Latin, Greek, Cyrillic, Hebrew and Arabic letters. Text in other scripts is just cut less often.
_LETTER = r"[A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u017f\u03b1-\u03c9\u0400-\u045f\u05d0-\u05ea\u0621-\u063a\u0641-\u064a]"
_CUT = re.compile(rf"(?<={_LETTER})(?={SEPARATOR}|[0-9])|(?<=[0-9])(?={SEPARATOR}|[A-Za-z])")
_GAP_AND_ATOM = re.compile(rf"(?s)([a1](?:.*{SEPARATOR})?)(?:({_LETTER}+)|([0-9]+))")
_DIGITS = frozenset("0123456789")
_LONGEST_REMEMBERED = 128
_MOST_REMEMBERED = 150_000


class PieceCounter:
    def __init__(self, version: str) -> None:
        # ctok's public function also spells out every token, for a fifth of its time. Its minor version is pinned.
        from ctok.constants import BOW_G, EOW_G
        from ctok.engine import tile
        from ctok.main import _family, _model

        model = _model(_family(version))
        self._plain: Callable[[str], int] = lambda text: tile(text, model)[0]
        self._is_one_token: Callable[[str], bool] = lambda atom: (
            atom in model.vocab if atom.isdigit() else atom.islower() and BOW_G + atom + EOW_G in model.vocab
        )
        self._prefix_tokens: dict[str, int] = {prefix: self._plain(prefix) for prefix in "a1"}
        self._remembered: dict[str, int] = {}

    def count(self, text: str) -> int:
        if not text:
            return 0
        first, *rest = _CUT.split(text)
        return self._plain(first) + self._sum(first[-1], rest)

    def count_after_letter(self, text: str) -> int:
        return self._sum("a", _CUT.split(text))

    def _sum(self, last_character: str, pieces: list[str]) -> int:
        right_of_way.give_way()
        total, remembered = 0, self._remembered.get
        for piece in pieces:
            placed = ("1" if last_character in _DIGITS else "a") + piece
            tokens = remembered(placed)
            total += self._tokens(placed) if tokens is None else tokens
            last_character = piece[-1]
        return total

    def _tokens(self, placed: str) -> int:
        """Of a piece behind its one-character prefix, without the prefix's own."""
        tokens = self._remembered.get(placed)
        if tokens is None:
            right_of_way.give_way()
            tokens = self._count_new(placed)
            if len(placed) <= _LONGEST_REMEMBERED:
                if len(self._remembered) >= _MOST_REMEMBERED:
                    self._remembered.clear()
                self._remembered[placed] = tokens
        return tokens

    def _count_new(self, placed: str) -> int:
        """A word or number costs the same after any gap, and each of the two has more often been seen alone."""
        if parts := _GAP_AND_ATOM.fullmatch(placed):
            gap, word, number = parts.groups()
            usual_gap, usual_atom = ("a ", "a") if word else ("a", "1")
            atom = word or number
            if gap == usual_gap and self._is_one_token(atom):
                return 1
            if gap != usual_gap and atom != usual_atom:
                # The usual atom is one token.
                return self._tokens(gap + usual_atom) - 1 + self._tokens(usual_gap + atom)
        return self._plain(placed) - self._prefix_tokens[placed[0]]
