"""Typed reads of untrusted JSON. Null reads as absent, and a wrong type is refused with its path.

Every read is noted, so that whatever a reader did not take can be named afterwards.
"""

import base64
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import msgspec

from tokensvc.errors import InvalidInputError
from tokensvc.formats.prompt import Unread

Json = Mapping[str, Any]

_JSON_NAMES = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
}
_MAX_TOKENS = 2**31
_MAX_LEVELS = 32
# Numbers and flags under a short key are settings, unless there are as many as in a list of token ids.
_MAX_SETTING_LENGTH = 200
_STRING_VALUE = re.compile(r'(?:^|[:,\[])"(?:[^"\\]|\\.)++"(?!:)')


def wrong_type(path: str, expected: str, value: object) -> InvalidInputError:
    return InvalidInputError(path, f"expected {expected}, got {_JSON_NAMES.get(type(value), type(value).__name__)}")


def as_object(value: object, path: str) -> Json:
    if isinstance(value, dict | Mapping):
        return value
    raise wrong_type(path, "an object", value)


class Node:
    """One object of a request, with its path. Look at `raw` freely, but `take` only what is then accounted for."""

    __slots__ = ("_opened", "_taken", "path", "raw")

    def __init__(self, value: object, path: str) -> None:
        self.raw: Json = value if type(value) is dict else as_object(value, path)
        self.path = path
        self._taken: set[str] = set()
        self._opened: list[Node] = []

    def has(self, key: str) -> bool:
        return self.raw.get(key) is not None

    def require(self, key: str) -> None:
        if not self.has(key):
            raise InvalidInputError(f"{self.path}.{key}", "is required")

    def require_shallow(self) -> None:
        if self.path.count(".") > _MAX_LEVELS:
            raise InvalidInputError(self.path, f"content is nested more than {_MAX_LEVELS} levels deep")

    def take(self, key: str) -> Any:
        self._taken.add(key)
        return self.raw.get(key)

    def skip(self, *keys: str) -> None:
        """For keys that are known to be no part of the prompt in this place."""
        self._taken.update(keys)

    def string(self, *keys: str) -> str:
        """The first of `keys` that holds any text."""
        for key in keys:
            value = self.take(key)
            if value is not None and not isinstance(value, str):
                raise wrong_type(f"{self.path}.{key}", "a string", value)
            if value:
                return value
        return ""

    def base64(self, key: str) -> str:
        """Python SDKs hold a file's bytes where the wire has base64."""
        return base64.b64encode(self.take(key)).decode() if isinstance(self.raw.get(key), bytes) else self.string(key)

    def json(self, *keys: str) -> str:
        """The first of `keys` that is given, as JSON text."""
        for key in keys:
            if (value := self.take(key)) is not None:
                return json_text(value, f"{self.path}.{key}")
        return ""

    def tokens(self, *keys: str) -> int | None:
        """The first of `keys` that sets a limit. Local servers take 0 and -1 for "no limit"."""
        for key in filter(self.has, keys):
            value = self.take(key)
            if isinstance(value, bool) or not isinstance(value, int | float):
                raise wrong_type(f"{self.path}.{key}", "a number", value)
            if not abs(value) < _MAX_TOKENS:
                raise InvalidInputError(f"{self.path}.{key}", f"must be below {_MAX_TOKENS}")
            if value > 0:
                return int(value)
        return None

    def open(self, value: object, path: str) -> Self:
        node = type(self)(value, path)
        self._opened.append(node)
        return node

    def child(self, key: str) -> Self:
        value = self.take(key)
        return self.open({} if value is None else value, f"{self.path}.{key}")

    def entries(self, key: str) -> Sequence[Any]:
        """A list as it was sent. The caller accounts for each entry, or opens it."""
        values = self.take(key)
        if values is not None and not isinstance(values, list | tuple):
            raise wrong_type(f"{self.path}.{key}", "a list", values)
        return values or ()

    def children(self, key: str) -> Iterator[Self]:
        return (self.open(value, f"{self.path}.{key}[{index}]") for index, value in enumerate(self.entries(key)))

    def unread(self, known: frozenset[str]) -> tuple[Unread, ...]:
        """What was not taken here and below, apart from `known` keys. Each is given once."""
        found: list[Unread] = []
        nodes: list[Node] = [self]
        for node in nodes:
            if node._opened:
                nodes += node._opened
                node._opened.clear()
            for key in node.raw:
                if key not in node._taken and key not in known:
                    node._taken.add(key)
                    if plain_key(key) not in known and (entry := _unread(node.path, key, node.raw[key])):
                        found.append(entry)
        return tuple(found)


def plain_key(key: object) -> str:
    """One spelling for snake_case and camelCase."""
    return str(key).replace("_", "").lower()


def plain_keys(spaced: str) -> tuple[str, ...]:
    return tuple(plain_key(spaced).split())


def objects_in(value: object) -> list[Json]:
    """The objects of a list. Anything malformed is passed over here, and named by the reader."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, (list, tuple)) else []


def value_at(value: object, path: str) -> Any:
    """What a dotted path leads to, or None."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def lowered(body: Json, path: str, ceiling: int) -> Json:
    """A copy in which the number at a dotted path, if there is one, is at most `ceiling`."""
    key, _, rest = path.partition(".")
    value = body.get(key)
    if rest:
        return {**body, key: lowered(value, rest, ceiling)} if isinstance(value, Mapping) else body
    return {**body, key: min(value, ceiling)} if isinstance(value, int | float) else body


def json_text(value: object, path: str) -> str:
    """Compact JSON for a free-form value. A string is taken to be JSON text already."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    try:
        try:
            return msgspec.json.encode(value).decode()
        except UnicodeEncodeError:  # a lone surrogate
            return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        raise InvalidInputError(path, "is nested too deeply, or contains itself") from None
    except (TypeError, ValueError):
        raise InvalidInputError(path, "holds a value that is not JSON") from None


def _unread(path: str, key: object, value: object) -> Unread | None:
    try:
        text = json_text({key: value}, path)
    except InvalidInputError:  # An argument for an SDK, such as its NOT_GIVEN, is never sent.
        return None
    is_content = len(text) > _MAX_SETTING_LENGTH or _STRING_VALUE.search(text)
    return Unread(f"{path}.{key}", text) if is_content else None
