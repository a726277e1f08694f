"""The edits made to a conversation, as positions and digests, and how they are applied."""

from collections.abc import Iterable, Sequence

from msgspec import Struct, field

from tokensvc.checks.history import History
from tokensvc.checks.reads import without_file
from tokensvc.formats.reading import Json

CUT_NOTICE = (
    "[Earlier messages were removed here to fit the context window. "
    "The opening request and the latest exchanges remain.]"
)
# Rounds made for a history that was since rewritten come back into force if the caller returns to it.
_MOST_STALE_ROUNDS = 32


class Prefix(Struct, frozen=True, array_like=True):
    """The opening messages of the history that an edit was made for."""

    length: int
    digest: bytes

    @classmethod
    def of(cls, history: History, length: int) -> "Prefix":
        return cls(length, history.digests[length])

    def holds_for(self, history: History) -> bool:
        return self.length <= len(history) and history.digests[self.length] == self.digest


class Replacement(Struct, frozen=True, array_like=True):
    """A file read that gives way to a notice. Its prefix reaches to the later read, so the file is never lost."""

    message: int
    result: int | None
    prefix: Prefix


class Cut(Struct, frozen=True, array_like=True):
    """Removes the messages from the head to the end of its prefix."""

    prefix: Prefix
    marks_message_1: bool

    @property
    def resume(self) -> int:
        return self.prefix.length


class Round(Struct, frozen=True):
    """What one trigger did."""

    timestamp: float
    trigger: bytes = field(name="occasion")  # a digest of the history and the usage that set it off
    replacements: tuple[Replacement, ...]
    cut: Cut | None

    def applies_to(self, history: History) -> bool:
        return any(edit and edit.prefix.holds_for(history) for edit in (self.cut, *self.replacements))


def with_round(rounds: Sequence[Round], made: Round, history: History) -> list[Round]:
    stale = [index for index, earlier in enumerate(rounds) if not earlier.applies_to(history)]
    forgotten = set(stale[:-_MOST_STALE_ROUNDS])
    return [*(earlier for index, earlier in enumerate(rounds) if index not in forgotten), made]


class Edits(Struct, frozen=True):
    replacements: tuple[Replacement, ...] = ()
    cut: Cut | None = None

    @classmethod
    def in_force(cls, rounds: Iterable[Round], history: History) -> "Edits":
        """The stored edits that were made for this history."""
        replacements: list[Replacement] = []
        cuts = []
        for made in rounds:
            replacements += (edit for edit in made.replacements if edit.prefix.holds_for(history))
            if made.cut and made.cut.prefix.holds_for(history) and made.cut.resume in history.cut_points:
                cuts.append(made.cut)
        return cls(tuple(replacements), max(cuts, key=lambda cut: cut.resume, default=None))

    def plus(self, replacements: tuple[Replacement, ...] = (), cut: Cut | None = None) -> "Edits":
        return Edits(self.replacements + replacements, cut or self.cut)

    def start(self, history: History) -> int:
        """The first message that is neither in the head nor removed."""
        return self.cut.resume if self.cut else history.head

    def deleted_range(self, history: History) -> tuple[int, int] | None:
        return (history.head, self.cut.resume - 1) if self.cut else None

    def apply(self, history: History) -> list[Json]:
        messages, start = list(history.wire), self.start(history)
        for edit in self.replacements:
            if history.is_editable(edit.message, start):
                messages[edit.message] = without_file(messages[edit.message], edit.result, history.format)
        if self.cut is None:
            return messages
        head = messages[: history.head]
        texts = [position for position, text in enumerate(history.format.texts(head[1])) if text is not None]
        if texts and self.cut.marks_message_1:
            head[1] = history.format.with_text(head[1], texts[0], CUT_NOTICE)
        if history.format.needs_alternation and history.is_reply(history.head - 1) and history.is_reply(start):
            head.append(history.format.user_message(CUT_NOTICE, head[0]))
        return head + messages[start:]
