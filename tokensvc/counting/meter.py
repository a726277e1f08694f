"""Measure a request, a message or a text."""

from tokensvc.catalog import Profile
from tokensvc.counting.clearing import after_clearing
from tokensvc.counting.count_cache import Counted, cache, remember, scope_of
from tokensvc.counting.features import KINDS
from tokensvc.counting.measure import FragmentMeasure, Measure
from tokensvc.counting.pdfs import limit_documents
from tokensvc.counting.sections import message_blocks, overhead_block, tool_blocks
from tokensvc.counting.tally import Tally
from tokensvc.counting.unread import unread_counts, unread_warnings, with_unread
from tokensvc.formats import Prompt
from tokensvc.formats.digests import digest_of
from tokensvc.tokenizing import engines

_MIN_CACHED_TEXT_LENGTH = 1_000  # editors send floods of short texts, which would push conversations out of the cache
_INEXACT = frozenset(("tool_schemas", "calls", "results", "media", "opaque", "doubt"))


def load_tokenizer(profile: Profile) -> None:
    """Load the profile's tokenizer now, which the first count would otherwise do."""
    engines.load(profile.vocabulary)


def measure(prompt: Prompt, profile: Profile) -> Measure:
    limit_documents(prompt)
    measured = _measure_as_sent(prompt, profile)
    if prompt.clearing is None:
        return measured
    return after_clearing(prompt, prompt.clearing, measured, lambda edited: _measure_as_sent(edited, profile), profile)


def _measure_as_sent(prompt: Prompt, profile: Profile) -> Measure:
    blocks = [with_unread(overhead_block(prompt, profile), prompt.unread, profile)]
    warnings = dict.fromkeys(unread_warnings(prompt))
    if prompt.held_by:
        warnings[f"`{prompt.held_by}` points at input held by the provider, which is not counted."] = None
    if any(message.is_ignored for message in prompt.messages):
        warnings["Messages that the provider leaves out, such as those before a compaction, are not counted."] = None
    exact = profile.tokenizer_source == "catalog" and prompt.format in profile.rules.exact_formats
    for block, raised in (*tool_blocks(prompt, profile), *message_blocks(prompt, profile)):
        blocks.append(block)
        exact = exact and _INEXACT.isdisjoint(block.counts)
        if raised:
            warnings.update(dict.fromkeys(raised))
    return Measure(tuple(blocks), exact and not warnings, bool(prompt.held_by), tuple(warnings))


def measure_text(text: str, profile: Profile) -> FragmentMeasure:
    digest = digest_of(text)
    key = (digest, scope_of(profile), "text") if len(text) >= _MIN_CACHED_TEXT_LENGTH else None
    counted = cache.get(key) if key else None
    if counted is None:
        tally = Tally(profile)
        tally.text(text)
        counted = remember(key, tally) if key else (tally.counts, ())
    return _fragment(digest, counted, profile)


def measure_message(prompt: Prompt, profile: Profile) -> FragmentMeasure:
    """The text and media of `parse_message`'s result, with no framing."""
    parts = tuple(part for message in (*prompt.system, *prompt.messages) for part in message.parts)
    unread = prompt.all_unread
    tools = (*prompt.tools, *(tool for message in prompt.messages for tool in message.tools))
    if len(parts) == 1 and isinstance(parts[0], str) and not unread:
        return measure_text(parts[0], profile)
    limit_documents(prompt)
    digest = digest_of((*parts, *tools, *unread))
    key = (digest, scope_of(profile), "fragment")
    counted = cache.get(key)
    if counted is None:
        tally = Tally(profile, template="json")
        tally.parts(parts, keeps_reasoning=profile.rules.reasoning != "none")
        for tool in tools:
            tally.tool(tool)
        # A fragment has no bound to hold what is unread.
        tally.add("opaque", sum(unread_counts(entry, profile)["unread"] for entry in unread))
        tally.warnings += unread_warnings(prompt)
        tally.counts = {name: count for name, count in tally.counts.items() if KINDS[name] != "framing"}
        counted = remember(key, tally)
    return _fragment(digest, counted, profile)


def _fragment(digest: bytes, counted: Counted, profile: Profile) -> FragmentMeasure:
    counts, warnings = counted
    return FragmentMeasure(
        counts, digest, profile.tokenizer_source != "stand-in" and _INEXACT.isdisjoint(counts), warnings
    )
