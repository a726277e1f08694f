"""Measure requests and fragments, block by block, remembering each block's counts by its digest."""

from collections.abc import Callable, Hashable, Iterator

import msgspec

from tokensvc.catalog import Profile
from tokensvc.counting.features import KINDS
from tokensvc.counting.measure import Block, Counts, FragmentMeasure, Measure
from tokensvc.counting.pdfs import limit_documents
from tokensvc.counting.speedups import RecentCache, map_on_cores
from tokensvc.counting.tally import Tally
from tokensvc.counting.templates import TEMPLATES
from tokensvc.formats import Message, Part, Prompt, Reasoning, Result, Tool
from tokensvc.formats.prompt import digest_of
from tokensvc.tokenizing import engines

_Counted = tuple[Counts, tuple[str, ...]]  # with the warnings that counting gave

_HELD_INPUT_DOUBT = 10_000
_SHORTEST_CACHED_TEXT = 1_000  # editors send floods of short texts, which would push conversations out of the cache
_INEXACT = frozenset(("tool_schemas", "calls", "results", "media", "opaque", "doubt"))

# An entry is under a kilobyte and holds no text, so a full cache takes at most about 60 MB.
_cache: RecentCache[_Counted] = RecentCache(generation_size=30_000)


class _MessageKey(msgspec.Struct, frozen=True, gc=False):
    digest: bytes
    scope: str
    continues: bool  # it has the role of the message before
    keeps_reasoning: bool


def load_tokenizer(profile: Profile) -> None:
    """Load the profile's tokenizer now, which the first count would otherwise do."""
    engines.load(profile.vocabulary)


def measure(prompt: Prompt, profile: Profile) -> Measure:
    limit_documents(prompt)
    blocks = [_overhead(prompt, profile)]
    warnings: dict[str, None] = {}
    if prompt.held_by:
        warnings[f"`{prompt.held_by}` points at input held by the provider, which is not counted."] = None
    exact = profile.tokenizer_source == "catalog" and prompt.format in profile.rules.exact_formats
    for block, raised in (*_tool_blocks(prompt, profile), *_message_blocks(prompt, profile)):
        blocks.append(block)
        exact = exact and _INEXACT.isdisjoint(block.counts)
        if raised:
            warnings.update(dict.fromkeys(raised))
    return Measure(tuple(blocks), exact and not warnings, bool(prompt.held_by), tuple(warnings))


def measure_text(text: str, profile: Profile) -> FragmentMeasure:
    digest = digest_of(text)
    key = (digest, _scope(profile), "text") if len(text) >= _SHORTEST_CACHED_TEXT else None
    counted = _cache.get(key) if key else None
    if counted is None:
        tally = Tally(profile)
        tally.text(text)
        counted = _remember(key, tally) if key else (tally.counts, ())
    return _fragment(digest, counted, profile)


def measure_message(prompt: Prompt, profile: Profile) -> FragmentMeasure:
    """The text and media of `parse_message`'s result, with no framing."""
    parts = tuple(part for message in (*prompt.system, *prompt.messages) for part in message.parts)
    if len(parts) == 1 and isinstance(parts[0], str):
        return measure_text(parts[0], profile)
    limit_documents(prompt)
    digest = digest_of(parts)
    key = (digest, _scope(profile), "fragment")
    counted = _cache.get(key)
    if counted is None:
        tally = Tally(profile, template="json")
        tally.parts(parts, keeps_reasoning=profile.rules.reasoning != "none")
        tally.counts = {name: count for name, count in tally.counts.items() if KINDS[name] != "framing"}
        counted = _remember(key, tally)
    return _fragment(digest, counted, profile)


def _fragment(digest: bytes, counted: _Counted, profile: Profile) -> FragmentMeasure:
    counts, warnings = counted
    return FragmentMeasure(
        counts, digest, profile.tokenizer_source != "stand-in" and _INEXACT.isdisjoint(counts), warnings
    )


def _overhead(prompt: Prompt, profile: Profile) -> Block:
    has_tools = _shows_tools(prompt, profile) and any(not tool.builtin for tool in prompt.tools)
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
        tally.add("doubt", _HELD_INPUT_DOUBT)
    settings = (prompt.format, prompt.tool_choice, prompt.forced_tool, prompt.thinking, prompt.media_detail)
    return Block("overhead", "", digest_of(settings), tally.counts)


def _shows_tools(prompt: Prompt, profile: Profile) -> bool:
    return prompt.tool_choice != "none" or profile.rules.shows_forbidden_tools


def _tool_blocks(prompt: Prompt, profile: Profile) -> Iterator[tuple[Block, tuple[str, ...]]]:
    def block(
        tool: Tool, label: str, count: Callable[[Tally, Tool], None], shown: bool
    ) -> tuple[Block, tuple[str, ...]]:
        digest = digest_of((tool, label))
        key = (digest, _scope(profile))
        counted = _cache.get(key) if shown else ({}, ())
        if counted is None:
            tally = Tally(profile)
            count(tally, tool)
            counted = _remember(key, tally)
        return Block("tools", label, digest, counted[0]), counted[1]

    for tool in prompt.tools:
        yield block(tool, tool.name, Tally.tool, _shows_tools(prompt, profile))
    if prompt.response_schema:
        yield block(prompt.response_schema, "response schema", Tally.response_schema, profile.rules.shows_schema)


def _message_blocks(prompt: Prompt, profile: Profile) -> Iterator[tuple[Block, tuple[str, ...]]]:
    scope = f"{_scope(profile)} {digest_of(prompt.media_detail).hex()}"
    keys, contents = [], []
    if prompt.system:
        keys.append(_MessageKey(digest_of([(m.name, m.parts) for m in prompt.system]), scope, False, False))
        contents.append(prompt.system)
    think_tags, reasoning_from = profile.rules.think_tags, _first_kept_reasoning(prompt, profile)
    role = ""
    for position, message in enumerate(prompt.messages):
        digest = digest_of((message.role, message.name, message.parts))
        keeps_reasoning = position >= reasoning_from and (
            message.role == "assistant" if think_tags else Reasoning in map(type, message.parts)
        )
        keys.append(_MessageKey(digest, scope, message.role == role, keeps_reasoning))
        contents.append((message,))
        role = message.role

    known = list(map(_cache.get, keys))
    missing = {key: messages for key, messages, counted in zip(keys, contents, known, strict=True) if not counted}
    map_all = map_on_cores if engines.load(profile.vocabulary).releases_the_gil else map
    fresh = dict(map_all(lambda key: (key, _count_messages(key, missing[key], prompt, profile)), list(missing)))
    for key, messages, counted in zip(keys, contents, known, strict=True):
        counts, warnings = counted or fresh[key]
        if messages is prompt.system:
            yield Block("system", "system", key.digest, counts), warnings
        else:
            yield Block("messages", messages[0].role, key.digest, counts), warnings


def _count_messages(key: _MessageKey, messages: tuple[Message, ...], prompt: Prompt, profile: Profile) -> _Counted:
    tally = Tally(profile, prompt.media_detail)
    tally.add("messages", len(messages))
    tally.add("continuations", len(messages) - 1 + key.continues)
    for message in messages:
        tally.add("replies", message.role == "assistant")
        if message.name:
            tally.markup(message.name)
            tally.add("markup", 1)
        strips = profile.rules.think_tags and message.role == "assistant" and not key.keeps_reasoning
        tally.parts(_without_think_tags(message.parts) if strips else message.parts, key.keeps_reasoning)
    return _remember(key, tally)


def _without_think_tags(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    return tuple(part.rpartition("</think>")[2] if isinstance(part, str) else part for part in parts)


def _first_kept_reasoning(prompt: Prompt, profile: Profile) -> int:
    """The position from which the model still sees its reasoning. A turn spans its whole tool loop."""
    if profile.rules.reasoning == "none":
        return len(prompt.messages)
    if profile.rules.reasoning == "turn" or (profile.rules.reasoning == "with-tools" and not prompt.tools):
        for position in reversed(range(len(prompt.messages))):
            message = prompt.messages[position]
            if message.role == "user" and not any(isinstance(part, Result) for part in message.parts):
                return position
    return 0


def _scope(profile: Profile) -> str:
    """Everything in a profile on which counts depend."""
    vocabulary = profile.vocabulary
    return f"{profile.family} {profile.tokenizer_source} {vocabulary.file} {vocabulary.version}"


def _remember(key: Hashable, tally: Tally) -> _Counted:
    counted = (tally.counts, tuple(tally.warnings))
    _cache.put(key, counted)
    return counted
