"""Real agents' conversations, grown call by call into a small window."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from benchmarks.recordings import Record
from tokensvc import TokenService
from tokensvc.formats import FORMATS, Message, parse_request
from tokensvc.schemas.fields import Policy

WINDOW = 64_000
# How the recorded agents open the text that they add to user messages. Apart from the planner's own rules on purpose.
_NOT_THE_USERS = ("<", "# AGENTS.md", "[Request interrupted", "Caveat:")


@dataclass
class Losses:
    calls: int = 0
    lost_requests: int = 0  # calls that lacked the first or the current request
    too_long: int = 0
    cache_breaks: int = 0
    words_written: int = 0
    words_kept: int = 0


def replay(records: list[Record], policy: Policy) -> Losses:
    """An edited request has no recorded size, so the service's own estimate stands in for the gateway's count."""
    tally = Losses()
    with TokenService(":memory:") as service:
        for name, record in {record["conversation"]: record for record in records}.items():
            route = {"model": record["model"], "format": record["format"]}
            key, usage = FORMATS[record["format"]].list_key, None
            cached: list[Record] = []
            for request, written in _calls(record):
                plan = service.plan_context(
                    name, **route, policy=policy, request=request, usage=usage, context_window=WINDOW
                )
                assert isinstance(plan.request, dict)
                prompt, size = (
                    parse_request(plan.request, record["format"]),
                    service.count(**route, request=plan.request),
                )
                usage, sent = {"prompt_tokens": size.estimate}, plan.request[key]
                requests, kept = _own_words(written, "user"), _own_words(prompt.messages, "user", "assistant")
                tally.calls += 1
                tally.lost_requests += any(text not in kept for text in (*requests[:1], *requests[-1:]))
                tally.too_long += size.estimate > WINDOW - (prompt.reserved_output or 0)
                tally.cache_breaks += sent[: len(cached)] != cached
                words = _own_words(written, "user", "assistant")
                tally.words_written += sum(len(text.split()) for text in words)
                tally.words_kept += sum(len(text.split()) for text in (Counter(words) & Counter(kept)).elements())
                cached = sent
    return tally


def _calls(record: Record) -> Iterator[tuple[Record, tuple[Message, ...]]]:
    """The request before each reply, with its messages."""
    request, format = record["request"], FORMATS[record["format"]]
    listed, messages = request[format.list_key], parse_request(request, record["format"]).messages
    skipped = len(listed) - len(messages)
    replies = list(map(format.is_reply, messages, listed[skipped:]))
    for length, (is_reply, next_is_reply) in enumerate(pairwise([*replies, True]), 1):
        if next_is_reply and not is_reply:
            yield {**request, format.list_key: listed[: skipped + length]}, messages[:length]


def _own_words(messages: tuple[Message, ...], *roles: str) -> list[str]:
    texts = (part for message in messages if message.role in roles for part in message.parts if isinstance(part, str))
    return [text for text in texts if text.strip() and not text.lstrip().startswith(_NOT_THE_USERS)]
