"""Safe reading of JSON schemas and arguments, which may be malformed, very deep or self-referring."""

import json
from collections.abc import Callable
from typing import Any

MAX_DEPTH = 64
MAX_EXPANSION = 25  # writing out its references may make a schema this many times as long

_DEFINITIONS = ("$defs", "definitions")
_SCHEMAS_BY_NAME = ("properties", *_DEFINITIONS)
_SCHEMAS = ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties")


def decode(text: str) -> Any:
    """The JSON value, or None when the text is not JSON or is too deep to walk."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            if isinstance(node, dict | list)
            for child in (node.values() if isinstance(node, dict) else node)
        ]
        if not level:
            return value
    return None


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def spaced(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def properties(schema: Any) -> dict[str, dict[str, Any]]:
    members = schema.get("properties") if isinstance(schema, dict) else None
    if not isinstance(members, dict):
        return {}
    return {name: member if isinstance(member, dict) else {} for name, member in members.items()}


def text_of(schema: dict[str, Any], key: str) -> str:
    value = schema.get(key)
    return value if isinstance(value, str) else ""


def list_of(schema: dict[str, Any], *keys: str) -> list[Any]:
    """The first of `keys` that holds a list."""
    return next((schema[key] for key in keys if isinstance(schema.get(key), list)), [])


def variants(schema: dict[str, Any]) -> list[Any]:
    return list_of(schema, "anyOf", "oneOf", "allOf")


def rewrite(schema: Any, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    """Apply `change` to a schema and each one inside it, but never to property names or example values."""
    if isinstance(schema, list):
        return [rewrite(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(change(schema))
    for key, value in result.items():
        if key in _SCHEMAS_BY_NAME and isinstance(value, dict):
            result[key] = {name: rewrite(member, change) for name, member in value.items()}
        elif key in _SCHEMAS:
            result[key] = rewrite(value, change)
    return result


def without(schema: Any, *keywords: str) -> Any:
    return rewrite(schema, lambda node: {key: value for key, value in node.items() if key not in keywords})


class References:
    """Writes a schema's local `$ref`s out in place, as far as cycles and a cap on the size allow."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._room = MAX_EXPANSION * len(compact(root))
        self.cut_short = False

    def expanded(self) -> Any:
        return self._expand(self._root, ("#",), 0)

    def _expand(self, node: Any, open_references: tuple[str, ...], depth: int) -> Any:
        if isinstance(node, list):
            return [self._expand(item, open_references, depth + 1) for item in node]
        if not isinstance(node, dict):
            return node
        expanded = {
            key: self._expand(value, open_references, depth + 1)
            for key, value in node.items()
            if depth or key not in _DEFINITIONS
        }
        reference = node.get("$ref")
        if not isinstance(reference, str):
            return expanded
        del expanded["$ref"]
        target = self._find(reference)
        if target is None or reference in open_references or depth > MAX_DEPTH or not self._spend(target):
            self.cut_short = True
            return expanded
        return self._expand(target, (*open_references, reference), depth + 1) | expanded

    def _find(self, reference: str) -> dict[str, Any] | None:
        start, *steps = reference.split("/")
        node = self._root if start == "#" else None
        for step in steps:
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
        return node if isinstance(node, dict) else None

    def _spend(self, target: dict[str, Any]) -> bool:
        if self._room > 0:
            self._room -= len(compact(target))
        return self._room > 0
