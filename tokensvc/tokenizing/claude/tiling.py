"""The fewest of Claude's tokens that spell a text: a Unigram model in which all pieces score the same."""

import re
from importlib.resources import files

import msgspec
from ctok.constants import QUOTE_FOLD
from ctok.main import FAMILIES, _family
from ctok.normalize import nfc
from ctok.notation import parse_marked
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from tokensvc.tokenizing.claude.marking import ANY_LETTERS, BOW, CAPS, EOW, OWN_MARKS, SHIFT, WHOLE_WORD, Marker
from tokensvc.tokenizing.hugging_face import token_counter

_BYTES_TOKEN = "\x07"  # one token of a character that has no piece; like the marks, it is in no normalized text
# No piece spans two of these: a number, white space, or a word or other run with its marks.
_RUN = f"[0-9]+|[ \t\n]+|[{SHIFT}{CAPS}]?{BOW}?[^0-9 \t\n{SHIFT}{CAPS}{BOW}{EOW}]+{EOW}?"
_NORMALIZED_ASCII = {code: nfc(chr(code)) or None for code in range(128)}


class _Settings(msgspec.Struct):
    fold_quotes: bool
    allcaps_min: int | None
    frame_bow: bool = True


class _VocabularyFile(msgspec.Struct):
    meta: dict[str, object]
    tokens: dict[str, dict[str, msgspec.Raw]]


class Tiler:
    def __init__(self, version: str) -> None:
        family = FAMILIES[_family(version)]
        file = msgspec.json.decode((files("ctok") / "data" / family.pieces).read_bytes(), type=_VocabularyFile)
        settings = msgspec.convert(file.meta | dict(family.meta), _Settings)
        self._quote_folds = QUOTE_FOLD if settings.fold_quotes else {}

        self._byte_prefixes = frozenset(map(bytes.fromhex, file.tokens.pop("bytes_fallback")))
        marks = str.maketrans(OWN_MARKS)
        pieces = {parse_marked(piece).translate(marks) for group in file.tokens.values() for piece in group}
        pieces.update(contraction + EOW for contraction in file.tokens["contractions"])
        self._marker = Marker(settings.allcaps_min, settings.frame_bow, pieces)
        # Whole words would be more than half of the model's memory. `ANY_LETTERS` is a piece so that it is not spelled.
        pieces = (pieces - self._marker.whole_words) | {WHOLE_WORD, ANY_LETTERS}

        self._alphabet = frozenset("".join(pieces))
        self._without_piece = re.compile(f"[^{re.escape(''.join(piece for piece in pieces if len(piece) == 1))}]")
        spelled = {*map(self._spelled, pieces), *self._alphabet, _BYTES_TOKEN}
        tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in sorted(spelled)], unk_id=0))
        # The model remembers the runs that it has tiled, and short ones come again most often.
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_RUN), "isolated")
        self._fewest_pieces = token_counter(tokenizer)

    def count(self, text: str) -> int:
        """As a message's whole content, without the frame around it."""
        normalized = self._normalized(text)
        content = normalized.rstrip("\n")
        tokens = self._fewest_pieces(self._spelled(self._marker.mark(content, text.startswith(" "))))
        if line_breaks := normalized[len(content) :]:
            # They join the two that the frame adds, and pays one token for.
            tokens += self._fewest_pieces(line_breaks + "\n\n") - 1
        return tokens

    def _normalized(self, text: str) -> str:
        """`str.translate` is quick only for ASCII, so ctok is not asked to fold the quotes of other text."""
        if text.isascii():
            return text.translate(_NORMALIZED_ASCII)
        text = nfc(text, fold_quotes=False)
        for quote, plain in self._quote_folds.items():
            text = text.replace(chr(quote), plain)
        return text

    def _spelled(self, text: str) -> str:
        return text if text.isascii() else self._without_piece.sub(self._in_bytes, text)

    def _in_bytes(self, found: re.Match[str]) -> str:
        """A character for each token that it costs: one for its longest known prefix, and one for each byte left."""
        character = found[0]
        encoded = character.encode()
        prefix = 3 if encoded[:3] in self._byte_prefixes else 2 if encoded[:2] in self._byte_prefixes else 1
        # A few have no piece of their own, but are part of longer ones.
        first = character if character in self._alphabet else _BYTES_TOKEN
        return first + _BYTES_TOKEN * max(len(encoded) - prefix, 0)
