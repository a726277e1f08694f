"""The messages that an agent cannot work without, which no edit may remove."""

import re
from collections.abc import Collection, Iterable
from itertools import takewhile
from typing import Literal, NamedTuple

from tokensvc.checks.history import History
from tokensvc.checks.results import text_result_position
from tokensvc.formats import Media, Result

# Agents put text of their own into user messages. They mostly wrap it in tags, and some wrap the user's words too.
_OPENING_TAG = re.compile(r"\s*<([\w:-]+)(?:\s[^<>]*)?>")
_REQUEST_TAG = re.compile(r"<(?:task|feedback|answer|command-name|user[-_]?(?:request|query|message|input))>", re.I)
_INJECTED_TAG = re.compile(
    r"remind|environment|context|instruction|system|notification|aborted|info|memory|hook|stdout|stderr|ide_", re.I
)
SKILL_TEXT = ("Base directory for this skill:", "<skill>")  # as Claude Code and Codex open a skill's instructions
_INJECTED_TEXT = (
    "# AGENTS.md instructions",
    "[Request interrupted by user",
    "Caveat: The messages below",
    "This is the Gemini CLI. We are setting up",
    "This is the Qwen Code. We are setting up",
    *SKILL_TEXT,
)
_SUMMARY_REQUEST = re.compile(r"summar|state_snapshot|compact", re.I)


class Essentials(NamedTuple):
    parts: dict[str, list[int]]  # the messages that stay, by what to call them in advice
    kept: frozenset[int]  # those, with the calls and results that they are tied to
    frozen: frozenset[int]  # of the kept, the ones whose tool results stay whole too
    newest: range  # the newest exchange, whose results can only be shortened
    turn_starts: list[int]
    task: list[int]  # the messages that set the current task, which a request for a summary does not replace


def essentials_of(history: History, pins: Collection[int], only_instructions: bool) -> Essentials:
    messages = history.messages
    parts = {
        "the instructions": [index for index, message in enumerate(messages) if message.is_instruction],
        "the tools": [index for index, message in enumerate(messages) if message.tools],
        "the pinned messages": sorted(pins),
    }
    frozen = _with_exchanges(history, parts.values())
    if only_instructions or not messages:
        return Essentials(parts, frozen, frozen, range(0), [], [])

    authors = [_author(history, index) for index in range(len(history))]
    requests = [index for index, author in enumerate(authors) if author == "user"]
    unsure = [index for index, author in enumerate(authors) if author == "unsure"]
    replies = [index for index in range(len(history)) if history.is_reply(index)]
    first = (requests or unsure or [0])[0]
    current = [*requests[-1:], *(index for index in unsure[-1:] if not requests or index > requests[-1])]
    if requests and replies:
        # A request can come as several messages, such as a file and then a question about it.
        current += takewhile(lambda index: authors[index] is not None, range(requests[-1] - 1, -1, -1))
    task: list[int] = []
    if replies:
        # Wording cannot always tell a request from an agent's own text, so what opened the turn stays too.
        openings = _turn_openings(history)
        asking = [opening for opening in openings if any(authors[index] == "user" for index in opening)]
        current = sorted(set(current).union(*openings[-1:], *asking[-1:]))
        if asking and asking[-1][0] > replies[-1] and _asks_for_summary(history, asking[-1]):
            asking.pop()
        task = asking[-1] if asking else []
    newest = range(history.exchange_of(replies[-1] if replies else len(history) - 1).start, len(history))
    parts |= {
        # With all that came before the first reply, as agents send their context there.
        "the first request": [*range(replies[0] if replies else first), first],
        "the current request": current,
        "the provider's summary": [index for index, message in enumerate(messages) if message.is_summary][-1:],
        "the newest exchange": [index for index in newest if index not in current],
    }
    return Essentials(parts, _with_exchanges(history, parts.values()), frozen, newest, requests, task)


def _turn_openings(history: History) -> list[list[int]]:
    """The user messages that follow each reply which called no tool."""
    openings: list[list[int]] = [[]]
    is_in_loop = False
    for index, (message, wire) in enumerate(zip(history.messages, history.wire, strict=True)):
        if history.is_reply(index):
            openings.append([])
            is_in_loop = False
        elif history.format.result_count(wire) or text_result_position(history, index) is not None:
            is_in_loop = True
        elif message.role == "user" and not is_in_loop:
            openings[-1].append(index)
    return list(filter(None, openings))


def _asks_for_summary(history: History, opening: list[int]) -> bool:
    parts = (part for index in opening for part in history.messages[index].parts)
    return any(isinstance(part, str) and _SUMMARY_REQUEST.search(part) for part in parts)


def _with_exchanges(history: History, groups: Iterable[list[int]]) -> frozenset[int]:
    return frozenset(tied for group in groups for index in group for tied in history.exchange_of(index))


def _author(history: History, index: int) -> Literal["user", "unsure"] | None:
    """Who wrote a user message. None if it is only tool results and reminders, or no user message."""
    message = history.messages[index]
    if message.role != "user":
        return None
    texts = [part for part in message.parts if isinstance(part, str)]
    if text_result_position(history, index) is not None:
        return "user" if any(map(_REQUEST_TAG.search, texts)) else None
    is_unsure = any(isinstance(part, Media) for part in message.parts) and Result not in map(type, message.parts)
    for text in texts:
        tags, rest = _leading_tags(text)
        if any(_REQUEST_TAG.fullmatch(f"<{tag}>") for tag in tags) or (rest and not rest.startswith(_INJECTED_TEXT)):
            return "user"
        is_unsure = is_unsure or not all(map(_INJECTED_TAG.search, tags))
    return "unsure" if is_unsure else None


def _leading_tags(text: str) -> tuple[list[str], str]:
    """The names of the elements that the text opens with, and what follows them."""
    tags, position = [], 0
    while (tag := _OPENING_TAG.match(text, position)) and (end := text.find(f"</{tag[1]}>", tag.end())) >= 0:
        tags.append(tag[1])
        position = end + len(f"</{tag[1]}>")
    return tags, text[position:].strip()
