"""Apply a conversation's earlier edits, and make new ones when its policy triggers."""

from collections.abc import Collection, Sequence
from fractions import Fraction

from msgspec import UNSET
from msgspec.structs import asdict, replace

from tokensvc.checks.cline import edit_as_cline
from tokensvc.checks.editor import Editor
from tokensvc.checks.edits import Edits, Round
from tokensvc.checks.essentials import essentials_of
from tokensvc.checks.history import History, fingerprint
from tokensvc.checks.summarize import Situation, Sizer, check_summarize
from tokensvc.checks.trimming import CannotHelpError, Trimmer
from tokensvc.formats.usage import Usage
from tokensvc.schemas.replies import Action, ContextPlan

_HIDDEN_LINKS = (
    "The history is too long, but holds unknown fields or blocks that may tie tool calls to their results, "
    "so nothing was cut. Count it to see which they are, or send it in a known format."
)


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
    trigger = fingerprint((history.digests[-1], *map(_as_digested, (situation.usage, situation.previous_usage))))
    # Usage describes the history as it was before the cut that it caused, so it is acted on once.
    is_repeat = any(made.trigger == trigger for made in rounds)
    if is_repeat:
        situation = replace(situation, usage=None, previous_usage=None)
    editor = Editor(history, essentials_of(history, pins, only_instructions=situation.policy == "cline"))
    prompt = editor.prompt_with(edits)
    before, verdict = size_of(prompt), check_summarize(situation, prompt, size_of, is_whole)

    new, saved, reason, advice = Edits(), Fraction(0), verdict.reason, verdict.advice
    # Where no summary can help, shortening the newest result still may.
    if verdict.summarize or reason == "cannot_help":
        try:
            if history.hides_links:
                raise CannotHelpError(_HIDDEN_LINKS)
            if situation.policy == "cline":
                new, saved = edit_as_cline(editor, edits, verdict)
            else:
                new, saved = Trimmer(editor, edits, before, verdict, size_of).new_edits(situation)
            reason, advice = "refused" if before.refused or reason == "refused" else "over", _describe(new)
        except CannotHelpError as error:
            reason, advice = "cannot_help", str(error)
    elif is_repeat and reason == "unknown":
        reason, advice = "under", "This history was already shortened. Send the result."

    deletes = new.cut or any(trim.deleted for trim in new.trims)
    action: Action = "truncate" if deletes else "none" if new == Edits() else "dedupe"
    edited = editor.apply(edits.plus(new))
    body = history.body_with(edited.messages)
    after = before if action == "none" else size_of(editor.prompt_with(edits.plus(new)))
    limit = situation.limit(prompt.reserved_output or 0)
    fits = False if after.refused else None if limit is None else after.tokens <= limit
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
        cleared=sorted({index for index, _ in edited.shortened}),
    )
    return plan, None if action == "none" else Round(timestamp, trigger, new.replacements, new.cut, *new.trims)


def _describe(new: Edits) -> str:
    kept_characters = [characters for trim in new.trims for _, characters in trim.results]
    done = {
        "Repeated file reads were replaced.": new.replacements,
        "Old tool results were cleared.": 0 in kept_characters,
        "Older messages were removed.": new.cut or any(trim.deleted for trim in new.trims),
        "The newest tool result was cut to its head and tail.": any(kept_characters),
    }
    sentences = [sentence for sentence, is_true in done.items() if is_true]
    return (
        " ".join([*sentences, "Send the result."])
        if sentences
        else "The policy triggered, but no message can be removed yet."
    )


def _as_digested(usage: Usage | None) -> object:
    """Stored triggers were made without the two newest fields."""
    return usage and {
        name: value for name, value in asdict(usage).items() if name not in ("unusual", "ran_out_of_context")
    }
