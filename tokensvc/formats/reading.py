"""Typed reads of untrusted JSON. Null reads as absent, and a wrong type is refused with its path."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from tokensvc.errors import InvalidInputError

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
_MAX_OUTPUT_TOKENS = 2**31


def wrong_type(path: str, expected: str, value: object) -> InvalidInputError:
    return InvalidInputError(path, f"expected {expected}, got {_JSON_NAMES.get(type(value), type(value).__name__)}")


def as_object(value: object, path: str) -> Json:
    if isinstance(value, dict | Mapping):
        return value
    raise wrong_type(path, "an object", value)


def child(parent: Json, key: str, path: str) -> Json:
    value = parent.get(key)
    return {} if value is None else as_object(value, f"{path}.{key}")


def string(parent: Json, key: str, path: str) -> str:
    value = parent.get(key)
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    raise wrong_type(f"{path}.{key}", "a string", value)


def sequence(parent: Json, key: str, path: str) -> Sequence[Any]:
    value = parent.get(key)
    if value is None:
        return ()
    if isinstance(value, list | tuple):
        return value
    raise wrong_type(f"{path}.{key}", "a list", value)


def objects(parent: Json, key: str, path: str) -> Iterator[tuple[Json, str]]:
    """Each object of a list, with its path."""
    for index, value in enumerate(sequence(parent, key, path)):
        place = f"{path}.{key}[{index}]"
        yield as_object(value, place), place


def require(parent: Json, key: str, path: str) -> None:
    if parent.get(key) is None:
        raise InvalidInputError(f"{path}.{key}", "is required")


def output_tokens(parent: Json, path: str, *keys: str) -> int | None:
    """The first of `keys` that reserves output. Local servers take 0 and -1 for "no limit"."""
    for key in keys:
        value = parent.get(key)
        if value is None:
            continue
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise wrong_type(f"{path}.{key}", "a number", value)
        if not abs(value) < _MAX_OUTPUT_TOKENS:
            raise InvalidInputError(f"{path}.{key}", f"must be below {_MAX_OUTPUT_TOKENS}")
        if value > 0:
            return int(value)
    return None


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
