"""The blocks of a request: its overhead, its tools, its system text and its messages."""

from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from tokensvc.catalog import Profile
from tokensvc.counting.count_cache import Counted, cache, cached_count, remember, scope_of
from tokensvc.counting.measure import Block, sum_counts
from tokensvc.counting.tally import Tally
from tokensvc.counting.templates import TEMPLATES
from tokensvc.counting.unread import with_unread
from tokensvc.formats import Message, Part, Prompt, Reasoning, Result, Tool
from tokensvc.formats.digests import digest_of
from tokensvc.tokenizing import engines

_HELD_INPUT_STDDEV = 10_000
_MIN_BULK_MESSAGES = 16
# A tool that is worth deferring is large. Those in agents' logs take 700 to 1,300 tokens each.
_UNDEFINED_TOOL_TOKENS = 900
_UNDEFINED_TOOLS = "A tool search loaded tools that the request does not define, so they were priced at a usual size."


class _MessageKey(msgspec.Struct, frozen=True, gc=False):
    digest: bytes
    scope: str
    continues: bool  # it has the role of the message before
    keeps_reasoning: bool


def overhead_block(prompt: Prompt, profile: Profile) -> Block:
    has_functions = any(not tool.builtin for tool in prompt.tools) or any(each.tools for each in prompt.messages)
    has_tools = has_functions and _shows_tools(prompt, profile)
    has_schema = prompt.response_schema is not None and profile.rules.shows_schema
    shares_system = bool(prompt.system) and (has_tools or has_schema)
    flags = {
        "requests": True,
        "has_tools": has_tools,
        "has_system": prompt.system,
        "system_with_tools": shares_system,
        "schema_with_tools": has_tools and has_schema,
        "forces_tool": has_tools and prompt.tool_choice == "required",
        "names_tool": has_tools and prompt.forced_tool,
        "forbids_tools": has_tools and prompt.tool_choice == "none",
        "defers_tools": has_tools and any(tool.deferred for tool in prompt.tools),
        "citations": prompt.cites,
        "server_tools": prompt.runs_several_passes,  # like a tool's, the later passes read more than the request holds
        "thinking": prompt.thinking == "on" or (prompt.thinking == "default" and profile.rules.thinks),
    }
    tally = Tally(profile)
    tally.counts = {name: 1 for name, flag in flags.items() if flag}
    template = TEMPLATES[profile.rules.template]
    if has_tools and prompt.forced_tool:
        tally.markup(template.forced_call(prompt.forced_tool))
    if shares_system and template.system_separator:
        tally.separator(prompt.system[0].parts, template.system_separator)
    if prompt.held_by:
        tally.add("doubt", _HELD_INPUT_STDDEV)
    settings = (prompt.format, prompt.tool_choice, prompt.forced_tool, prompt.thinking, prompt.media_detail)
    # Only those that are on join the digest, so that the stored digests of other requests still match.
    options = [name for name, is_on in (("citations", prompt.cites), ("passes", prompt.runs_several_passes)) if is_on]
    return Block("overhead", "", digest_of((*settings, *options)), tally.counts)


def _shows_tools(prompt: Prompt, profile: Profile) -> bool:
    return prompt.tool_choice != "none" or profile.rules.shows_forbidden_tools


def tool_blocks(prompt: Prompt, profile: Profile) -> Iterator[tuple[Block, tuple[str, ...]]]:
    def block(
        tool: Tool, label: str, count: Callable[[Tally, Tool], None], shown: bool
    ) -> tuple[Block, tuple[str, ...]]:
        digest = digest_of((tool, label))
        counts, warnings = cached_count((digest,), lambda tally: count(tally, tool), profile) if shown else ({}, ())
        return Block("tools", label, digest, counts), warnings

    for tool in prompt.tools:
        yield block(tool, tool.name, Tally.tool, _shows_tools(prompt, profile))
    if prompt.response_schema:
        yield block(prompt.response_schema, "response schema", Tally.response_schema, profile.rules.shows_schema)


def message_blocks(prompt: Prompt, profile: Profile) -> Iterator[tuple[Block, tuple[str, ...]]]:
    scope = f"{scope_of(profile)} {prompt.format} {digest_of(prompt.media_detail).hex()}"
    keys, contents = [], []
    if prompt.system:
        keys.append(_MessageKey(digest_of([(m.name, m.parts) for m in prompt.system]), scope, False, False))
        contents.append(prompt.system)
    reasoning_from = first_kept_reasoning(prompt, profile)
    # For these, even a reply with no block of reasoning counts differently where reasoning is kept.
    concerns_every_reply = profile.rules.think_tags or TEMPLATES[profile.rules.template].no_reasoning
    role = ""
    for position, message in enumerate(prompt.messages):
        if message.is_ignored:
            # Under its own digest, it would be taken for the message that an earlier report counted.
            keys.append(_MessageKey(digest_of(("ignored", message.role, message.parts)), scope, False, False))
            contents.append((message,))
            continue
        keeps_reasoning = position >= reasoning_from and (
            message.role == "assistant" if concerns_every_reply else Reasoning in map(type, message.parts)
        )
        keys.append(_MessageKey(message.digest, scope, message.role == role, keeps_reasoning))
        contents.append((message,))
        role = message.role

    known = list(map(cache.get, keys))
    missing = {key: messages for key, messages, counted in zip(keys, contents, known, strict=True) if not counted}

    def count_missing() -> dict[_MessageKey, Counted]:
        return {key: _count_messages(key, messages, prompt, profile) for key, messages in missing.items()}

    fresh = (
        engines.load(profile.vocabulary).in_bulk(count_missing)
        if len(missing) >= _MIN_BULK_MESSAGES
        else count_missing()
    )
    for key, messages, counted in zip(keys, contents, known, strict=True):
        counts, warnings = counted or fresh[key]
        if messages is prompt.system:
            yield Block("system", "system", key.digest, counts), warnings
            continue
        message = messages[0]
        if "tool_references" in counts and not prompt.tools:
            tokens = _UNDEFINED_TOOL_TOKENS * counts["tool_references"]
            counts = sum_counts([counts, {"opaque": tokens, "doubt": tokens / 2}])
            warnings = (*warnings, _UNDEFINED_TOOLS)
        block = Block("messages", message.role, key.digest, counts)
        if (message.tools or message.unread) and not message.is_ignored:
            block = with_unread(_with_tools(block, message, profile), message.unread, profile)
        yield block, warnings


def _with_tools(block: Block, message: Message, profile: Profile) -> Block:
    def tool_block(tool: Tool) -> Block:
        digest = digest_of((tool, tool.name))
        return Block("tools", tool.name, digest, cached_count((digest,), lambda tally: tally.tool(tool), profile)[0])

    tools = tuple(map(tool_block, message.tools))
    framing = {"added_tool_lists" if message.is_instruction else "loaded_tool_lists": 1} if tools else {}
    return replace(block, counts=sum_counts([block.counts, framing, *(tool.counts for tool in tools)]), tools=tools)


def _count_messages(key: _MessageKey, messages: tuple[Message, ...], prompt: Prompt, profile: Profile) -> Counted:
    tally = Tally(profile, prompt.media_detail, format=prompt.format)
    if messages[0].is_ignored:  # it stands alone, as the system text holds none
        return remember(key, tally)
    tally.add("messages", len(messages))
    tally.add("continuations", len(messages) - 1 + key.continues)
    for message in messages:
        tally.add("replies", message.role == "assistant")
        if message.name:
            tally.markup(message.name)
            tally.add("markup", 1)
        strips = profile.rules.think_tags and message.role == "assistant" and not key.keeps_reasoning
        tally.parts(_without_think_tags(message.parts) if strips else message.parts, key.keeps_reasoning)
    return remember(key, tally)


def _without_think_tags(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    return tuple(part.rpartition("</think>")[2] if isinstance(part, str) else part for part in parts)


def first_kept_reasoning(prompt: Prompt, profile: Profile) -> int:
    """The position from which the model still sees its reasoning. A turn spans its whole tool loop."""
    rule, turns = profile.rules.reasoning, prompt.reasoning_turns
    if turns is None:
        if rule == "none":
            return len(prompt.messages)
        if rule == "all" or (rule == "with-tools" and prompt.tools):
            return 0
    turns_left = turns or 1
    for position in reversed(range(len(prompt.messages))):
        message = prompt.messages[position]
        if message.role == "user" and Result not in map(type, message.parts):
            turns_left -= 1
        if not turns_left:
            return position
    return 0
