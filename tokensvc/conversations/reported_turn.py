"""What a report tells of its conversation, reduced to numbers and digests."""

from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from uuid import UUID

from msgspec import Struct

from tokensvc.conversations.turns import SentTurn
from tokensvc.errors import InvalidInputError
from tokensvc.formats.digests import digest_of
from tokensvc.schemas.validation import valid_name


class ReportedMessage(Struct, frozen=True, gc=False):
    digest: bytes
    is_reply: bool
    tokens: float


class ReportedTurn(Struct, frozen=True, dict=True):
    turn: SentTurn
    name: str | None
    call: int | None
    received_at: int
    messages: list[ReportedMessage]

    @cached_property
    def histories(self) -> list[int]:
        """A digest of its first message, one of its first two, and so on."""
        chain = accumulate((message.digest for message in self.messages), lambda sum, next: digest_of(sum + next))
        return list(map(as_key, chain))

    @cached_property
    def replies(self) -> list[int]:
        return [as_key(message.digest) for message in self.messages if message.is_reply]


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
