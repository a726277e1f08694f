"""Check callers' fields, and say which one is wrong."""

import difflib
import re
from collections.abc import Mapping
from ipaddress import ip_address
from typing import Any, TypeVar

import msgspec

from tokensvc.errors import InvalidInputError
from tokensvc.formats.registry import is_request, is_request_key
from tokensvc.schemas.fields import MAX_NAME_CHARACTERS

Fields = TypeVar("Fields")

_MIN_LIKENESS = 0.8  # one wrong, missing or swapped letter in a word of five or more
_MISSING = re.compile(r"Object missing required field `(.+)`")
_UNSTORABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


def validated(fields: Mapping[str, object], kind: type[Fields], from_text: bool = False) -> Fields:
    """The fields that `kind` knows. Others are ignored, so that newer clients can talk to older services."""
    try:
        return msgspec.convert(fields, kind, strict=not from_text)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$")
        path = place.removesuffix("`").removeprefix(".")
        if missing := _MISSING.fullmatch(cause):
            raise InvalidInputError(f"{path}.{missing[1]}".removeprefix("."), "is required") from None
        raise InvalidInputError(path or "body", cause[0].lower() + cause[1:]) from None
    except UnicodeEncodeError:
        raise InvalidInputError("body", "a field's name or a choice holds a lone surrogate") from None


def known_keywords(keywords: Mapping[str, Any], kind: type) -> Mapping[str, Any]:
    """For Python callers, where a mistyped `gateway` would count on another route in silence.

    The keys of a request that is given bare are the provider's, so there only a near miss of our own is refused.
    """
    own = kind.__annotations__
    if unknown := keywords.keys() - own.keys():
        is_bare = "request" in own and keywords.get("request") is None and is_request(keywords)
        for name in sorted(unknown):
            close = difflib.get_close_matches(name, own, n=1, cutoff=_MIN_LIKENESS)
            if not is_bare or (close and not is_request_key(name)):
                hint = f"did you mean `{close[0]}`?" if close else f"the fields are {', '.join(own)}"
                raise InvalidInputError(name, f"is not a field of this call; {hint}")
    return keywords


def valid_name(name: object, field: str) -> str:
    if not isinstance(name, str):
        raise InvalidInputError(field, f"must be a string, not {type(name).__name__}")
    if not name.strip():
        raise InvalidInputError(field, "must not be empty")
    if len(name) > MAX_NAME_CHARACTERS:
        raise InvalidInputError(field, f"is longer than {MAX_NAME_CHARACTERS} characters")
    if _UNSTORABLE.search(name):
        raise InvalidInputError(field, "must not hold control characters or lone surrogates")
    return name


def search_words(search: str | None) -> list[str]:
    """A row matches if it holds them all, whatever their case."""
    return [valid_name(word, "search") for word in (search or "").lower().split()]


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"
