"""Unwrap an error body, however it is nested or quoted, into the statements that it makes."""

import html
import json
import re
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from tokensvc.feedback.error_labels import ECHO_FIELD, PROMPT_FIELD, announces_error, quoted_spans

# Bounds on the work done for one body. Real messages are far smaller; what exceeds them is an echoed prompt.
_MAX_NODES = 2_000
_MAX_PARSED_CHARACTERS = 4_000_000
_MAX_STATEMENT = 3_000
_MAX_TEXT = 30_000
_MAX_PARSE_ATTEMPTS = 6

# These name a field of the request, but some gateways put their verdict there.
_NAMING_FIELDS = frozenset({"param", "parameter", "field", "loc", "path"})
_CODE_FIELDS = frozenset({"code", "type", "status", "reason", "name", "error_type", "error_code"})
_OPENING = re.compile(r"""\{\s*["']""")
_PYTHON_TOKEN = re.compile(r"""(?s)"(?:[^"\\]|\\.)*+"?|'((?:[^'\\]|\\.)*+)'?|\b(None|True|False)\b""")
_PYTHON_ESCAPE = re.compile(r"""(?s)\\.|\"""")
_ESCAPE = re.compile(r"\\++(?:u([0-9a-fA-F]{4})|([nrt]))?")
# Links and stack frames, whose words and numbers say nothing about the request.
_PLACE = re.compile(
    r"""https?://[^\s"']+|\.(?:[cm]?[jt]s|py|go|rs|rb|java|cpp):\d+(?::\d+)?|File "[^"\n]*", line \d+.*(?:\n {4}.*)*"""
)
_DECODER = json.JSONDecoder(strict=False)


class Statement(NamedTuple):
    text: str
    aside: str = ""  # the outermost label above it that announces no error, if there is one
    leads: tuple[str, ...] = ()  # the words before each object that holds it
    is_code: bool = False

    @property
    def is_announced(self) -> bool:
        return not self.aside


def unwrap(error: object) -> list[Statement]:
    """Each message in the body, outermost first and once. A number field becomes `name: value`."""
    statements: dict[Statement, None] = {}
    pending: deque[tuple[str, object, str, tuple[str, ...]]] = deque([("", error, "", ())])
    parsable, room = _MAX_PARSED_CHARACTERS, _MAX_TEXT
    for _ in range(_MAX_NODES):
        if not pending or room <= 0:
            break
        name, value, aside, leads = pending.popleft()
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        elif isinstance(value, BaseException):
            value = f"{type(value).__name__}: {value}"
        if name in _NAMING_FIELDS and not (isinstance(value, str) and " " in value):
            continue
        if isinstance(value, Mapping):
            if value.get("role") != "user":  # or it is a message of the request
                fields = ((str(key), inner) for key, inner in value.items())
                pending.extend((key, inner, aside, leads) for key, inner in fields if not ECHO_FIELD.fullmatch(key))
        elif isinstance(value, list | tuple):
            pending.extend((name, inner, aside, leads) for inner in value[:_MAX_NODES])
        elif isinstance(value, str) and not PROMPT_FIELD.fullmatch(name):
            aside = aside or _as_aside(name)
            parts = _split_at_object(value) if len(value) <= parsable else None
            parsable -= len(value)
            if parts and not _is_quoted(before := _clean(parts[0]), _clean(parts[2])):
                pending.append((name, parts[0], aside, leads))
                pending.extend((name, part, aside or _as_aside(before), (*leads, before)) for part in parts[1:])
            elif text := _clean(value):
                is_code = name in _CODE_FIELDS and " " not in text
                statement = Statement(f"code {text}" if is_code else text, aside, leads, is_code)
                room -= 0 if statement in statements else len(text)
                statements[statement] = None
        elif type(value) is int and abs(value) < 10**12:
            statements[Statement(f"{name[:60]}: {value}", aside, leads)] = None
    return list(statements)


def plain(text: str) -> str:
    """Without links, and without the escaping that a cut-off or oddly quoted body still has."""
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else "\n" if escape[2] else "", text)
    return _PLACE.sub(" ", html.unescape(text)).strip()


def _as_aside(label: str) -> str:
    return "" if label in _NAMING_FIELDS or announces_error(label) else label


def _is_quoted(before: str, after: str) -> bool:
    """Whether the object between them is part of a quotation, such as an error's body that the user pasted."""
    return any(start <= len(before) < end for start, end in quoted_spans(f"{before}an object here{after}"))


def _split_at_object(text: str) -> tuple[str, object, str] | None:
    """The text before the first JSON or Python object, the object, and the text after it."""
    for _, opening in zip(range(_MAX_PARSE_ATTEMPTS), _OPENING.finditer(text), strict=False):
        rest = text[opening.start() :]
        if opening[0].endswith("'"):
            rest = _PYTHON_TOKEN.sub(_python_token_as_json, rest, count=_MAX_NODES)
        try:
            value, end = _DECODER.raw_decode(rest)
        except (ValueError, RecursionError):
            continue
        return text[: opening.start()], value, rest[end:]
    return None


def _python_token_as_json(token: re.Match[str]) -> str:
    if token[2]:
        return {"None": "null", "True": "true", "False": "false"}[token[2]]
    if token[1] is None:
        return token[0]
    respelled = {"\\'": "'", '"': '\\"', "\\x": "\\u00"}
    return '"' + _PYTHON_ESCAPE.sub(lambda escape: respelled.get(escape[0], escape[0]), token[1]) + '"'


def _clean(text: str) -> str:
    if len(text) > _MAX_STATEMENT:
        text = f"{text[: _MAX_STATEMENT // 2]}... . ...{text[-_MAX_STATEMENT // 2 :]}"
    return plain(text)
