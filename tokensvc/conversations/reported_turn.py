"""What a report tells of its conversation, reduced to numbers and digests."""

from collections.abc import Iterable
from contextlib import suppress
from uuid import UUID

from msgspec import Struct

from tokensvc.conversations.turns import SentTurn
from tokensvc.errors import InvalidInputError
from tokensvc.formats.digests import digest_of
from tokensvc.schemas.validation import valid_name


class Session(Struct, frozen=True):
    """What an agent's log or headers say of a conversation. `parent` is a conversation's name."""

    agent: str | None = None
    project: str | None = None
    parent: str | None = None


class Messages(Struct, frozen=True):
    """A request's messages. Each is looked at once, however many later requests repeat it."""

    tokens: list[float] = []
    histories: list[int] = []  # a key for its first message, one for its first two, and so on
    replies: list[int] = []  # a key for each message that the model wrote
    digest: bytes = b""

    def extended(self, more: Iterable[tuple[bytes, bool, float]]) -> "Messages":
        """Each further message is its digest, whether the model wrote it, and its size."""
        tokens, histories, replies, chain = self.tokens[:], self.histories[:], self.replies[:], self.digest
        for digest, is_reply, size in more:
            chain = digest_of(chain + digest) if chain else digest
            tokens.append(size)
            histories.append(as_key(chain))
            if is_reply:
                replies.append(as_key(digest))
        return Messages(tokens, histories, replies, chain)


class ReportedTurn(Struct, frozen=True):
    turn: SentTurn
    name: str | None
    call: int | None
    received_at: int
    messages: Messages
    session: Session
    is_limit_assumed: bool  # it is only the catalog's figure


def call_key(route: tuple[str, str], agent: str | None, id: object, was_refused: bool) -> int:
    """By which a turn is found again. An agent's call is the same one under whatever route its log is imported."""
    return as_key(digest_of((*([agent] if agent else route), str(id), was_refused)))


def as_key(digest: bytes) -> int:
    return int.from_bytes(digest[:8], signed=True)


def conversation_named(field: object) -> str | None:
    """Logs also keep the messages themselves under `conversation`, and those must not be stored as a name."""
    name = field.get("id") if isinstance(field, dict) else field
    is_name = isinstance(name, str | int | UUID) and not isinstance(name, bool) and name != ""
    return conversation_id(str(name)) if is_name else None


def conversation_id(name: str) -> str:
    """A name that a URL's path cannot hold is known by its digest, since refusing it would lose the report."""
    with suppress(InvalidInputError):
        if "/" not in valid_name(name, "conversation") and name not in (".", ".."):
            return name
    return digest_of(name).hex()
