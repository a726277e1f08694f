"""The edits made to a conversation, as they are stored: positions and digests. Fields can only be added."""

from collections.abc import Iterable, Sequence

from msgspec import Struct, field

from tokensvc.checks.history import History
from tokensvc.checks.results import Place

# Rounds made for a history that was since rewritten come back into force if the caller returns to it.
_MAX_STALE_ROUNDS = 32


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
    """Cline's cut: the messages from the head to the end of its prefix."""

    prefix: Prefix
    marks_message_1: bool

    @property
    def resume(self) -> int:
        return self.prefix.length


class Trim(Struct, frozen=True):
    """Shortens messages, and deletes ranges of them. Its prefix reaches to the last that it touches."""

    prefix: Prefix
    results: tuple[tuple[Place, int], ...]  # each with how many of its characters stay
    deleted: tuple[tuple[int, int], ...]  # inclusive
    replies: tuple[tuple[int, int], ...] = ()  # each with how many characters of each of its texts stay
    attachments: tuple[int, ...] = ()  # the messages that lose their media

    def plus(self, later: "Trim") -> "Trim":
        return Trim(
            max(self.prefix, later.prefix, key=lambda prefix: prefix.length),
            self.results + later.results,
            self.deleted + later.deleted,
            self.replies + later.replies,
            self.attachments + later.attachments,
        )


class Round(Struct, frozen=True):
    """What one trigger did."""

    timestamp: float
    trigger: bytes = field(name="occasion")  # a digest of the history and the usage that set it off
    replacements: tuple[Replacement, ...]
    cut: Cut | None
    trim: Trim | None = None

    def applies_to(self, history: History) -> bool:
        return any(edit and edit.prefix.holds_for(history) for edit in (self.cut, self.trim, *self.replacements))


def with_round(rounds: Sequence[Round], made: Round, history: History) -> list[Round]:
    stale = [index for index, earlier in enumerate(rounds) if not earlier.applies_to(history)]
    forgotten = set(stale[:-_MAX_STALE_ROUNDS])
    return [*(earlier for index, earlier in enumerate(rounds) if index not in forgotten), made]


class Edits(Struct, frozen=True):
    replacements: tuple[Replacement, ...] = ()
    cut: Cut | None = None
    trims: tuple[Trim, ...] = ()

    @classmethod
    def in_force(cls, rounds: Sequence[Round], history: History) -> "Edits":
        """The stored edits that were made for this history."""
        cuts = [made.cut for made in rounds if made.cut and made.cut.prefix.holds_for(history)]
        return cls(
            tuple(edit for made in rounds for edit in made.replacements if edit.prefix.holds_for(history)),
            max((cut for cut in cuts if cut.resume in history.cut_points), key=lambda cut: cut.resume, default=None),
            tuple(made.trim for made in rounds if made.trim and made.trim.prefix.holds_for(history)),
        )

    def plus(self, new: "Edits") -> "Edits":
        return Edits(self.replacements + new.replacements, new.cut or self.cut, self.trims + new.trims)


def as_ranges(indices: Iterable[int]) -> list[tuple[int, int]]:
    """Inclusive, and in order."""
    ranges: list[tuple[int, int]] = []
    for index in sorted(indices):
        start = ranges.pop()[0] if ranges and ranges[-1][1] == index - 1 else index
        ranges.append((start, index))
    return ranges
