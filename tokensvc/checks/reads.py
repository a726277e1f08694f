"""Find the file reads in a history that a later read has made redundant."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokensvc.checks.history import History
from tokensvc.checks.results import Place
from tokensvc.formats import Call, Result, WireFormat
from tokensvc.formats.reading import Json

READ_NOTICE = "[Older copy of this file left out. A later read shows it.]"

_HEADER = re.compile(r"\[(read_file|write_to_file|replace_in_file) for '(.+)'\] Result:")
_OPENING_TAG = re.compile(r'<final_file_content path="[^"]*">')
_CLOSING_TAG = "</final_file_content>"

# Tool and argument names, in lower case and without separators. A server's prefix may precede a tool's name.
_READ_TOOL = re.compile(r"read|view|cat|.*(?:(?:read|view|open)(?:text)?file|fileread|getfilecontents?)")
_EDITOR_TOOL = re.compile(r".*(?:editor|edittool)")
_PATH_ARGUMENTS = ("path", "filepath", "absolutepath", "targetfile", "relativepath", "filename", "file")
_REMARKS = ("explanation", "description", "reason", "command")
# What tools answer in place of the file. Such an answer must not displace a real copy.
_NO_CONTENT = re.compile(
    r"^\W*(?:\w+\W+)?(?:\w*error|failed)|unchanged since|no such file|not found|not exist|permission denied", re.I
)
_MAX_EXCUSE_LENGTH = 400


class Read(NamedTuple):
    place: Place
    subject: tuple[str, str]  # the path, and the arguments that choose a part of the file
    is_longer_than_notice: bool


def file_reads(history: History) -> list[Read]:
    """Oldest first."""
    reads = [*_native_reads(history), *(read for index in range(len(history)) if (read := _text_read(history, index)))]
    return sorted(reads, key=lambda read: read.place[0])


def repeated_reads(history: History, reads: Sequence[Read]) -> Iterator[tuple[Read, Read]]:
    """Each of `reads` that is not the last of its file, with the one that is."""
    last = {read.subject: read for read in reads}
    for read in reads:
        if read is not last[read.subject] and read.place[0] < len(history) - 1:
            yield read, last[read.subject]


def without_file(message: Json, result: int | None, format: WireFormat, notice: str) -> Json:
    if result is not None:
        return format.with_result(message, result, notice)
    if (found := _file_in_text(format.texts(message))) is None:
        return message
    return format.with_text(message, 1, found.text[: found.start] + notice + found.text[found.end :])


class _FileInText(NamedTuple):
    path: str
    text: str
    start: int
    end: int


def _file_in_text(texts: list[str | None]) -> _FileInText | None:
    if len(texts) < 2 or (text := texts[1]) is None or not (header := _HEADER.fullmatch(texts[0] or "")):
        return None
    if header[1] == "read_file":
        return _FileInText(header[2], text, 0, len(text))
    if (tag := _OPENING_TAG.search(text)) and (end := text.find(_CLOSING_TAG, tag.end())) >= 0:
        return _FileInText(header[2], text, tag.end(), end)
    return None


def _text_read(history: History, index: int) -> Read | None:
    if history.messages[index].role != "user" or not (
        found := _file_in_text(history.format.texts(history.wire[index]))
    ):
        return None
    return Read((index, None), (found.path, ""), found.end - found.start > len(READ_NOTICE))


def answered_calls(history: History) -> Iterator[tuple[tuple[int, int], Call, Result]]:
    """Each native result, with its place and its call."""
    unanswered: list[Call] = []
    for index, message in enumerate(history.messages):
        if index and history.is_reply(index) and not history.is_reply(index - 1):
            unanswered = []
        unanswered += (part for part in message.parts if isinstance(part, Call))
        for ordinal, result in enumerate(part for part in message.parts if isinstance(part, Result)):
            if call := _take_call(unanswered, result):
                yield (index, ordinal), call, result


def _native_reads(history: History) -> Iterator[Read]:
    for (index, ordinal), call, result in answered_calls(history):
        if (subject := _subject(call)) is None or history.format.result_failed(history.wire[index], ordinal):
            continue
        text = "".join(part for part in result.parts if isinstance(part, str))
        if len(text) > _MAX_EXCUSE_LENGTH or not _NO_CONTENT.search(text):
            has_media = any(not isinstance(part, str) for part in result.parts)
            yield Read((index, ordinal), subject, has_media or len(text) > 2 * len(READ_NOTICE))


def _take_call(unanswered: list[Call], result: Result) -> Call | None:
    """Calls without ids are answered in order."""
    for position, call in enumerate(unanswered):
        if call.id == result.call_id if call.id and result.call_id else call.name == result.name:
            return unanswered.pop(position)
    return None


def _subject(call: Call) -> tuple[str, str] | None:
    name = plain_name(call.name)
    is_editor = _EDITOR_TOOL.fullmatch(name) is not None
    if not is_editor and not _READ_TOOL.fullmatch(name):
        return None
    try:
        arguments = {plain_name(key): value for key, value in json.loads(call.arguments).items() if value is not None}
        path = next((arguments.pop(key) for key in _PATH_ARGUMENTS if key in arguments), None)
        if not isinstance(path, str) or (is_editor and arguments.get("command") != "view"):
            return None
        selection = {key: value for key, value in arguments.items() if key not in _REMARKS}
        return path, json.dumps(selection, sort_keys=True) if selection else ""
    except (ValueError, AttributeError, RecursionError):  # Models do write arguments that are no JSON object.
        return None


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
