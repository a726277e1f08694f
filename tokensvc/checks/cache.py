"""Notice when far fewer tokens were read from the prompt cache than before, and find what changed."""

from itertools import zip_longest

from tokensvc.formats import FORMATS, Message, Prompt, model_named_in
from tokensvc.formats.registry import has_cache_marks
from tokensvc.schemas.replies import CacheCheck, PrefixChange

DEFAULT_FALL = 4096


def check_cache_drop(
    previous: int | None, current: int | None, threshold: int, change: PrefixChange | None = None
) -> CacheCheck:
    fall = None if previous is None or current is None else max(0, previous - current)
    drop = fall is not None and fall >= threshold
    if current is None:
        message = "The current call has no usable cache-read count."
    elif previous is None:
        message = f"{current:,} tokens were read from the cache. There is no earlier count to compare."
    elif drop:
        message = f"Cache reads fell by {fall:,} tokens, from {previous:,} to {current:,}."
    else:
        message = f"{current:,} tokens were read from the cache, after {previous:,}."
    if change:
        message += f" The requests first differ at {change}."
    return CacheCheck(drop, previous, current, fall, message, change)


def first_change(before: Prompt, after: Prompt, body_before: object, body_after: object) -> PrefixChange | None:
    """Compares in the order in which providers cache. Messages added at the end leave the prefix whole."""
    model_before, model_after = model_named_in(body_before), model_named_in(body_after)
    if isinstance(model_before, str) and isinstance(model_after, str) and model_before != model_after:
        return PrefixChange("model", name=model_after)
    for index, (old, new) in enumerate(zip_longest(before.tools, after.tools)):
        if old != new:
            was_removed = new is None or (old is not None and all(tool.name != old.name for tool in after.tools))
            return PrefixChange("tool", index, (old if was_removed else new).name)
    if list(map(_content, before.system)) != list(map(_content, after.system)):
        return PrefixChange("system")
    old_settings, new_settings = _settings(before, body_before), _settings(after, body_after)
    for name in old_settings | new_settings:
        if old_settings.get(name) != new_settings.get(name):
            return PrefixChange("model", name=name)
    if has_cache_marks(body_before) and not has_cache_marks(body_after):
        return PrefixChange("model", name="cache marks")
    for position, message in enumerate(before.messages):
        if position == len(after.messages):
            return PrefixChange("message", message.index)
        if _content(message) != _content(after.messages[position]):
            return PrefixChange("message", after.messages[position].index)
    return None


def _settings(prompt: Prompt, body: object) -> dict[str, object]:
    return {
        **FORMATS[prompt.format].read_cache_settings(body),
        "tool_choice": (prompt.tool_choice, prompt.forced_tool),
        "response schema": prompt.response_schema,
    }


def _content(message: Message) -> object:
    return message.role, message.name, message.parts
