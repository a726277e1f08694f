"""Measure requests and fragments, block by block, remembering each block's counts by its digest."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from tokensvc.catalog import Profile
from tokensvc.counting.features import KINDS
from tokensvc.counting.measure import Block, Counts, FragmentMeasure, Measure
from tokensvc.counting.pdfs import limit_documents
from tokensvc.counting.speedups import RecentCache, map_on_cores
from tokensvc.counting.tally import Tally, quoted
from tokensvc.counting.templates import TEMPLATES
from tokensvc.formats import Message, Part, Prompt, Reasoning, Result, Tool
from tokensvc.formats.prompt import Clearing, Unread, digest_of
from tokensvc.tokenizing import engines

_Counted = tuple[Counts, tuple[str, ...]]  # with the warnings that counting gave

_HELD_INPUT_DOUBT = 10_000
_SHORTEST_CACHED_TEXT = 1_000  # editors send floods of short texts, which would push conversations out of the cache
_INEXACT = frozenset(("tool_schemas", "calls", "results", "media", "opaque", "doubt"))
# Shorter unread values are mostly ids and labels, which can change without making a message another one.
_SHORTEST_DIGESTED_UNREAD = 200
_MOST_NAMED_KEYS = 5
_CLEARED_RESULT = "[Tool result was cleared to manage context length]"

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
    measured = _measure_as_sent(prompt, profile)
    return (prompt.clearing and _measure_cleared(prompt, prompt.clearing, measured, profile)) or measured


def _measure_as_sent(prompt: Prompt, profile: Profile) -> Measure:
    blocks = [_with_unread(_overhead(prompt, profile), prompt.unread, profile)]
    warnings = dict.fromkeys(_unread_warnings(prompt))
    if prompt.held_by:
        warnings[f"`{prompt.held_by}` points at input held by the provider, which is not counted."] = None
    if any(message.is_ignored for message in prompt.messages):
        warnings["Messages that the provider leaves out, such as those before a compaction, are not counted."] = None
    exact = profile.tokenizer_source == "catalog" and prompt.format in profile.rules.exact_formats
    for block, raised in (*_tool_blocks(prompt, profile), *_message_blocks(prompt, profile)):
        blocks.append(block)
        exact = exact and _INEXACT.isdisjoint(block.counts)
        if raised:
            warnings.update(dict.fromkeys(raised))
    return Measure(tuple(blocks), exact and not warnings, bool(prompt.held_by), tuple(warnings))


def _measure_cleared(prompt: Prompt, clearing: Clearing, as_sent: Measure, profile: Profile) -> Measure | None:
    """The request once the provider has cleared its old tool results. None when it would leave them."""
    weights = profile.prior(prompt.format).weights

    def size(measured: Measure) -> float:
        return sum(weights.get(name, 0) * count for block in measured.blocks for name, count in block.counts.items())

    results = [part for message in prompt.messages for part in message.parts if isinstance(part, Result)]
    is_due = (
        len(results) > clearing.trigger_calls
        if clearing.trigger_calls
        else size(as_sent) > (clearing.trigger_tokens or 0)
    )
    clearable = [result for result in results if result.name not in clearing.spared_tools]
    old = {result.call_id for result in clearable[: max(0, len(clearable) - clearing.kept_results)]}
    if not (is_due and old):
        return None

    def cleared(part: Part) -> Part:
        return replace(part, parts=(_CLEARED_RESULT,)) if isinstance(part, Result) and part.call_id in old else part

    messages = tuple(replace(message, parts=tuple(map(cleared, message.parts))) for message in prompt.messages)
    after = _measure_as_sent(replace(prompt, messages=messages), profile)
    if size(as_sent) - size(after) < clearing.least_tokens:
        return None
    overhead = replace(after.blocks[0], counts=_sum([after.blocks[0].counts, {"doubt": size(after) / 30}]))
    warning = "The request has the provider clear old tool results, so those are not counted."
    return replace(after, blocks=(overhead, *after.blocks[1:]), warnings=(*after.warnings, warning))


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
    unread = _all_unread(prompt)
    tools = (*prompt.tools, *(tool for message in prompt.messages for tool in message.tools))
    if len(parts) == 1 and isinstance(parts[0], str) and not unread:
        return measure_text(parts[0], profile)
    limit_documents(prompt)
    digest = digest_of((*parts, *tools, *unread))
    key = (digest, _scope(profile), "fragment")
    counted = _cache.get(key)
    if counted is None:
        tally = Tally(profile, template="json")
        tally.parts(parts, keeps_reasoning=profile.rules.reasoning != "none")
        for tool in tools:
            tally.tool(tool)
        # A fragment has no bound to hold what is unread.
        tally.add("opaque", sum(_unread_counts(entry, profile)["unread"] for entry in unread))
        tally.warnings += _unread_warnings(prompt)
        tally.counts = {name: count for name, count in tally.counts.items() if KINDS[name] != "framing"}
        counted = _remember(key, tally)
    return _fragment(digest, counted, profile)


def _fragment(digest: bytes, counted: _Counted, profile: Profile) -> FragmentMeasure:
    counts, warnings = counted
    return FragmentMeasure(
        counts, digest, profile.tokenizer_source != "stand-in" and _INEXACT.isdisjoint(counts), warnings
    )


def _overhead(prompt: Prompt, profile: Profile) -> Block:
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
    return Block("overhead", "", digest_of((*settings, "citations") if prompt.cites else settings), tally.counts)


def _with_unread(block: Block, unread: tuple[Unread, ...], profile: Profile) -> Block:
    if not unread:
        return block
    long = [entry.json for entry in unread if len(entry.json) >= _SHORTEST_DIGESTED_UNREAD]
    counts = _sum([block.counts, *(_unread_counts(entry, profile) for entry in unread)])
    return replace(block, digest=digest_of((block.digest, long)) if long else block.digest, counts=counts)


def _unread_counts(unread: Unread, profile: Profile) -> Counts:
    return _counted((digest_of(unread.json), "unread"), lambda tally: tally.unread(unread), profile)[0]


def _all_unread(prompt: Prompt) -> list[Unread]:
    return [*prompt.unread, *(entry for message in prompt.messages for entry in message.unread)]


def _unread_warnings(prompt: Prompt) -> list[str]:
    paths = list(dict.fromkeys(re.sub(r"^\w+\.|(?<=\[)\d+(?=\])", "", entry.path) for entry in _all_unread(prompt)))
    named = ", ".join(map(quoted, paths[:_MOST_NAMED_KEYS])) + (" and more" if paths[_MOST_NAMED_KEYS:] else "")
    return [f"Unread content in {named}: no reader knows it, so all of it is added to `tokens`."] if paths else []


def _shows_tools(prompt: Prompt, profile: Profile) -> bool:
    return prompt.tool_choice != "none" or profile.rules.shows_forbidden_tools


def _tool_blocks(prompt: Prompt, profile: Profile) -> Iterator[tuple[Block, tuple[str, ...]]]:
    def block(
        tool: Tool, label: str, count: Callable[[Tally, Tool], None], shown: bool
    ) -> tuple[Block, tuple[str, ...]]:
        digest = digest_of((tool, label))
        counts, warnings = _counted((digest,), lambda tally: count(tally, tool), profile) if shown else ({}, ())
        return Block("tools", label, digest, counts), warnings

    for tool in prompt.tools:
        yield block(tool, tool.name, Tally.tool, _shows_tools(prompt, profile))
    if prompt.response_schema:
        yield block(prompt.response_schema, "response schema", Tally.response_schema, profile.rules.shows_schema)


def _message_blocks(prompt: Prompt, profile: Profile) -> Iterator[tuple[Block, tuple[str, ...]]]:
    scope = f"{_scope(profile)} {prompt.format} {digest_of(prompt.media_detail).hex()}"
    keys, contents = [], []
    if prompt.system:
        keys.append(_MessageKey(digest_of([(m.name, m.parts) for m in prompt.system]), scope, False, False))
        contents.append(prompt.system)
    think_tags, reasoning_from = profile.rules.think_tags, _first_kept_reasoning(prompt, profile)
    role = ""
    for position, message in enumerate(prompt.messages):
        if message.is_ignored:
            # Under its own digest, it would be taken for the message that an earlier report counted.
            keys.append(_MessageKey(digest_of(("ignored", message.role, message.parts)), scope, False, False))
            contents.append((message,))
            continue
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
            continue
        message = messages[0]
        block = Block("messages", message.role, key.digest, counts)
        if (message.tools or message.unread) and not message.is_ignored:
            block = _with_unread(_with_tools(block, message, profile), message.unread, profile)
        yield block, warnings


def _with_tools(block: Block, message: Message, profile: Profile) -> Block:
    def counts(tool: Tool) -> Counts:
        return _counted((digest_of((tool, tool.name)),), lambda tally: tally.tool(tool), profile)[0]

    framing = {"added_tool_lists" if message.is_instruction else "loaded_tool_lists": 1} if message.tools else {}
    return replace(block, counts=_sum([block.counts, framing, *map(counts, message.tools)]))


def _count_messages(key: _MessageKey, messages: tuple[Message, ...], prompt: Prompt, profile: Profile) -> _Counted:
    tally = Tally(profile, prompt.media_detail, format=prompt.format)
    if all(message.is_ignored for message in messages):
        return _remember(key, tally)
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
    rule, turns = profile.rules.reasoning, prompt.reasoning_turns
    if turns is None:
        if rule == "none":
            return len(prompt.messages)
        if rule == "all" or (rule == "with-tools" and prompt.tools):
            return 0
    starts = [
        position
        for position, message in enumerate(prompt.messages)
        if message.role == "user" and Result not in map(type, message.parts)
    ]
    return starts[-(turns or 1)] if len(starts) >= (turns or 1) else 0


def _scope(profile: Profile) -> str:
    """Everything in a profile on which counts depend."""
    vocabulary = profile.vocabulary
    return f"{profile.family} {profile.tokenizer_source} {vocabulary.file} {vocabulary.version}"


def _sum(many: Iterable[Counts]) -> Counts:
    total: Counter[str] = Counter()
    for counts in many:
        total.update(counts)
    return dict(total)


def _counted(identity: tuple[Hashable, ...], count: Callable[[Tally], None], profile: Profile) -> _Counted:
    key = (*identity, _scope(profile))
    if (counted := _cache.get(key)) is None:
        count(tally := Tally(profile))
        counted = _remember(key, tally)
    return counted


def _remember(key: Hashable, tally: Tally) -> _Counted:
    counted = (tally.counts, tuple(tally.warnings))
    _cache.put(key, counted)
    return counted
