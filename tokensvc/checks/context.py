"""Apply a conversation's earlier edits, and make new ones when its policy triggers."""

from collections.abc import Collection, Sequence
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from tokensvc.checks.cline import edit_as_cline
from tokensvc.checks.editor import Editor
from tokensvc.checks.edits import Edits, Round, Trim
from tokensvc.checks.essentials import essentials_of
from tokensvc.checks.history import History, fingerprint
from tokensvc.checks.summarize import Situation, Sizer, check_bytes, check_tokens
from tokensvc.checks.trimming import CannotHelpError, Trimmer
from tokensvc.schemas.replies import Action, ContextPlan, Reason, SummaryCheck

_HIDDEN_LINKS = (
    "The history is too long, but holds unknown fields or blocks that may tie tool calls to their results, "
    "so nothing was cut. Count it to see which they are, or send it in a known format."
)
_TRIGGER_FIELDS = (
    *("prompt_tokens", "reason", "alternative", "may_be_truncated", "output_tokens", "cache_read_tokens"),
    *("cache_write_tokens", "caches_for_an_hour", "context_tokens", "is_sum"),
)


class _Step(NamedTuple):
    new: Edits
    saved: Fraction
    reason: Reason | str
    advice: str


def plan_context(
    history: History,
    is_whole: bool,
    pins: Collection[int],
    rounds: Sequence[Round],
    situation: Situation,
    size_of: Sizer,
    timestamp: float,
) -> tuple[ContextPlan, Round | None]:
    """The reply, and the round to store if new edits were made."""
    edits, situation = Edits.in_force(rounds, history), situation.for_request(history.prompt)
    trigger = _trigger(history, situation)
    # Usage describes the history as it was before the cut that it caused, so it is acted on once.
    is_repeat = any(made.trigger == trigger for made in rounds)
    if is_repeat:
        situation = replace(situation, usage=None, previous_usage=None)
    editor = Editor(history, essentials_of(history, pins, only_instructions=situation.policy == "cline"))
    prompt = editor.prompt_with(edits)
    before, verdict = size_of(prompt), check_tokens(situation, prompt, size_of, is_whole)

    step = _Step(Edits(), Fraction(0), verdict.reason, verdict.advice)
    # Where no summary can help, shortening the newest result still may.
    if verdict.summarize or verdict.reason == "cannot_help":
        step = _shorten(editor, edits, situation, verdict, size_of)
    elif is_repeat and verdict.reason == "unknown":
        step = step._replace(reason="under", advice="This history was already shortened. Send the result.")
    if situation.max_body_bytes is not None and step.reason != "cannot_help":
        step = _within_body_cap(editor, edits, situation, step)
    new, saved, reason, advice = step

    deletes = new.cut or any(trim.deleted for trim in new.trims)
    action: Action = "truncate" if deletes else "none" if new == Edits() else "dedupe"
    edited = editor.apply(edits.plus(new))
    body = history.body_with(edited.messages)
    sent = prompt if action == "none" else editor.prompt_with(edits.plus(new))
    after = before if action == "none" else size_of(sent)
    limit = situation.limit(prompt.reserved_output or 0)
    is_refused = after.refused or (situation.max_body_bytes is not None and situation.size_in_bytes(sent).refused)
    fits = False if is_refused else None if limit is None else after.tokens <= limit
    plan = ContextPlan(
        messages=UNSET if is_whole else body[history.list_key],
        request=body if is_whole else UNSET,
        action=action,
        deleted_range=(edited.deleted[0][0], edited.deleted[-1][1]) if edited.deleted else None,
        saved_fraction=float(saved),
        reason=reason,
        advice=f"{advice} It may still be too long." if action != "none" and fits is False else advice,
        tokens_before=before.tokens,
        tokens=after.tokens,
        budget=verdict.budget,
        fits=fits,
        deleted=edited.deleted,
        cleared=sorted(edited.changed),
    )
    trim = reduce(Trim.plus, new.trims) if new.trims else None
    return plan, None if action == "none" else Round(timestamp, trigger, new.replacements, new.cut, trim)


def _shorten(editor: Editor, edits: Edits, situation: Situation, verdict: SummaryCheck, size_of: Sizer) -> _Step:
    try:
        if editor.history.hides_links:
            raise CannotHelpError(_HIDDEN_LINKS)
        if situation.policy == "cline":
            new, saved = edit_as_cline(editor, edits, verdict)
        else:
            new, saved = Trimmer(editor, edits, situation, verdict, size_of).new_edits()
    except CannotHelpError as error:
        return _Step(Edits(), Fraction(0), "cannot_help", str(error))
    is_refused = verdict.reason == "refused" or size_of(editor.prompt_with(edits)).refused
    return _Step(new, saved, "refused" if is_refused else "over", _describe(editor, new))


def _within_body_cap(editor: Editor, edits: Edits, situation: Situation, by_tokens: _Step) -> _Step:
    """The same steps again, measured in bytes, on what the steps for tokens have left."""
    edits = edits.plus(by_tokens.new)
    if (verdict := check_bytes(situation, editor.prompt_with(edits))) is None:
        return by_tokens
    by_bytes = _shorten(editor, edits, situation.in_bytes(), verdict, situation.size_in_bytes)
    if by_tokens.new == Edits():
        return by_bytes
    new = by_tokens.new.plus(by_bytes.new)
    return by_tokens._replace(new=new, advice=_describe(editor, new))


def _describe(editor: Editor, new: Edits) -> str:
    results = [(kept, len(editor.results[place].text)) for trim in new.trims for place, kept in trim.results]
    done = {
        "Repeated file reads were replaced.": new.replacements,
        "Old tool results were cleared.": any(not kept for kept, _ in results),
        "Media were left out.": any(kept > length for kept, length in results)
        or any(trim.attachments for trim in new.trims),
        "Older messages were removed.": new.cut or any(trim.deleted for trim in new.trims),
        "The newest tool result was cut to its head and tail.": any(0 < kept <= length for kept, length in results),
        "A long reply or tool call was cut to its head and tail.": any(trim.replies for trim in new.trims),
    }
    sentences = [sentence for sentence, is_true in done.items() if is_true]
    return (
        " ".join([*sentences, "Send the result."])
        if sentences
        else "The policy triggered, but no message can be removed yet."
    )


def _trigger(history: History, situation: Situation) -> bytes:
    """A digest of what sets a round of edits off. It is stored, so its fields are spelled out."""
    usages = (situation.usage, situation.previous_usage)
    figures = (usage and {name: getattr(usage, name) for name in _TRIGGER_FIELDS} for usage in usages)
    return fingerprint((history.digests[-1], *figures))
