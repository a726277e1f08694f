"""Safe reading of JSON schemas and arguments, which may be malformed, very deep or self-referring."""

import json
from typing import Any

MAX_DEPTH = 64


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
