"""Model ids as people write them, reduced to one spelling that rules can match."""

import re

_VENDOR_PREFIX = re.compile(
    r"^(ft:|([a-z]{2,6}(-gov)?\.)?(anthropic|openai|meta|mistral|google|qwen|amazon|cohere|moonshotai|xai|zai)\.)"
)
_SEPARATORS = re.compile(r"[^a-z0-9]+")
_GLUED_VERSION = re.compile(r"\b(gpt|claude|opus|sonnet|haiku|gemini|gemma|llama|qwen|grok|glm)(?=\d)")
_VERSION_FIRST = re.compile(r"claude-([4-9](?:-\d)?)-(opus|sonnet|haiku)")


def canonical(model: str) -> str:
    """`us.anthropic.claude-sonnet-4-5-v1:0` gives `claude-sonnet-4-5-v1-0`, and `Llama3.2:3B` gives `llama-3-2-3b`."""
    name = model.strip().lower().rstrip("/").rpartition("/")[2]
    name = _SEPARATORS.sub("-", _VENDOR_PREFIX.sub("", name)).strip("-")
    return _VERSION_FIRST.sub(r"claude-\2-\1", _GLUED_VERSION.sub(r"\1-", name))
