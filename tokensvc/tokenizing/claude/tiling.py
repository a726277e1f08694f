"""The fewest of Claude's tokens that spell a text: a Unigram model in which all pieces score the same."""

import re
from importlib.resources import files

import msgspec
from ctok.constants import EOW_G, ESCAPED_MARKER_LITERALS, QUOTE_FOLD
from ctok.main import FAMILIES, _family
from ctok.normalize import nfc
from ctok.notation import parse_marked
from tokenizers import Tokenizer, models, pre_tokenizers

from tokensvc.tokenizing.claude.marking import Marker, translated
from tokensvc.tokenizing.hugging_face import token_counter

# One token of a character that has no piece. Normalized text has no private-use characters.
_BYTES_TOKEN = "\ue011"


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
        self._marker = Marker(settings.allcaps_min, settings.frame_bow)

        self._byte_prefixes = frozenset(map(bytes.fromhex, file.tokens.pop("bytes_fallback")))
        pieces = {parse_marked(piece) for group in file.tokens.values() for piece in group}
        pieces.update(contraction + EOW_G for contraction in file.tokens["contractions"])
        self._alphabet = frozenset("".join(pieces))
        self._without_piece = re.compile(f"[^{re.escape(''.join(piece for piece in pieces if len(piece) == 1))}]")
        spelled = {*map(self._spelled, pieces), *self._alphabet, _BYTES_TOKEN}
        tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in sorted(spelled)], unk_id=0))
        # No piece spans the end of a word, and the model remembers the words that it has tiled.
        tokenizer.pre_tokenizer = pre_tokenizers.Split(EOW_G, "merged_with_previous")
        self._fewest_pieces = token_counter(tokenizer)

    def count(self, text: str) -> int:
        """As a message's whole content, without the frame around it."""
        normalized = translated(nfc(text, fold_quotes=False), self._quote_folds)
        content = normalized.rstrip("\n")
        tokens = self._fewest_pieces(self._spelled(self._marker.mark(content, text.startswith(" "))))
        if line_breaks := normalized[len(content) :]:
            # They join the two that the frame adds, and pays one token for.
            tokens += self._fewest_pieces(line_breaks + "\n\n") - 1
        return tokens

    def _spelled(self, text: str) -> str:
        return self._without_piece.sub(self._in_bytes, text)

    def _in_bytes(self, found: re.Match[str]) -> str:
        """A character for each token that it costs: one for its longest known prefix, and one for each byte left."""
        character = found[0]
        encoded = ESCAPED_MARKER_LITERALS.get(character, character).encode()
        prefix = 3 if encoded[:3] in self._byte_prefixes else 2 if encoded[:2] in self._byte_prefixes else 1
        # A few have no piece of their own, but are part of longer ones.
        first = character if character in self._alphabet else _BYTES_TOKEN
        return first + _BYTES_TOKEN * max(len(encoded) - prefix, 0)
