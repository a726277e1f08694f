"""Shorten a history when its policy triggers: replace repeated file reads first, and cut if that saves too little."""

from bisect import bisect_left
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import asdict, replace

from tokensvc.checks.edits import Cut, Edits, Prefix, Replacement, Round
from tokensvc.checks.history import History, fingerprint
from tokensvc.checks.reads import repeated_reads
from tokensvc.checks.summarize import Situation, Size, Sizer, cannot_help, check_summarize, remedy
from tokensvc.formats import Media, Prompt, parse_request
from tokensvc.formats.usage import Usage
from tokensvc.schemas.replies import Action, ContextPlan, SummaryCheck

# Every edit breaks the prompt cache, so one that frees less than this is not worth stopping at.
_ENOUGH_SAVED = Fraction(3, 10)
# By how many messages a cut may move so that the two sides still take turns.
_LEAST_DETOUR = 6
_HIDDEN_LINKS = (
    "The history is too long, but holds unknown fields or blocks that may tie tool calls to their results, "
    "so nothing was cut. Count it to see which they are, or send it in a known format."
)

_DONE: dict[Action, str] = {
    "none": "The policy triggered, but no message can be removed yet.",
    "dedupe": "Repeated file reads were replaced. Send the result.",
    "truncate": "Older messages were removed. Send the result.",
}


class _Step(NamedTuple):
    verdict: SummaryCheck
    replacements: tuple[Replacement, ...] = ()
    cut: Cut | None = None
    saved: Fraction = Fraction(0)


def plan_context(
    history: History, is_whole: bool, rounds: Sequence[Round], situation: Situation, size_of: Sizer, timestamp: float
) -> tuple[ContextPlan, Round | None]:
    """The reply, and the round to store if new edits were made."""
    edits, situation = Edits.in_force(rounds, history), situation.for_request(history.prompt)
    trigger = fingerprint((history.digests[-1], *map(_as_digested, (situation.usage, situation.previous_usage))))
    # Usage describes the history as it was before the cut that it caused, so it is acted on once.
    is_repeat = any(made.trigger == trigger for made in rounds)
    if is_repeat:
        situation = replace(situation, usage=None, previous_usage=None)
    planner = _Planner(history, edits, situation, size_of)
    verdict = check_summarize(situation, planner.prompt, size_of, is_whole)
    if verdict.summarize and history.hides_links:
        step = _Step(replace(verdict, summarize=False, reason="cannot_help", advice=_HIDDEN_LINKS))
    elif verdict.summarize:
        step = planner.by_cline(verdict) if situation.policy == "cline" else planner.by_tokens(verdict)
    elif is_repeat and verdict.reason == "unknown":
        step = _Step(replace(verdict, reason="under", advice="This history was already shortened. Send the result."))
    else:
        step = _Step(verdict)

    action: Action = "truncate" if step.cut else "dedupe" if step.replacements else "none"
    edits = edits.plus(step.replacements, step.cut)
    body = history.body_with(edits.apply(history))
    after = planner.size if action == "none" else planner.size_with(edits)
    fits = False if after.refused else None if planner.limit is None else after.tokens <= planner.limit
    advice = _DONE[action] if step.verdict.summarize else step.verdict.advice
    plan = ContextPlan(
        messages=UNSET if is_whole else body[history.list_key],
        request=body if is_whole else UNSET,
        action=action,
        deleted_range=edits.deleted_range(history),
        saved_fraction=float(step.saved),
        reason=step.verdict.reason,
        advice=f"{advice} It may still be too long." if action != "none" and fits is False else advice,
        tokens_before=planner.size.tokens,
        tokens=after.tokens,
        budget=step.verdict.budget,
        fits=fits,
    )
    return plan, None if action == "none" else Round(timestamp, trigger, step.replacements, step.cut)


def _as_digested(usage: Usage | None) -> object:
    """Stored triggers were made without the two newest fields."""
    return usage and {
        name: value for name, value in asdict(usage).items() if name not in ("unusual", "ran_out_of_context")
    }


class _Planner:
    def __init__(self, history: History, edits: Edits, situation: Situation, size_of: Sizer) -> None:
        self.history, self.edits, self.situation, self.size_of = history, edits, situation, size_of
        self.start = edits.start(history)
        self.cut_points = [point for point in history.cut_points if point > self.start]
        self.prompt = self._prompt_with(edits)
        self.size = size_of(self.prompt)
        self.limit = situation.limit(self.prompt.reserved_output or 0)

    def size_with(self, edits: Edits) -> Size:
        return self.size_of(self._prompt_with(edits))

    def by_cline(self, verdict: SummaryCheck) -> _Step:
        history, start = self.history, self.start
        replacements = self._replacements(native=False)
        before = self._text_length(self.edits)
        after = self._text_length(self.edits.plus(replacements))
        images = sum(
            len(part.data)
            for message in (*history.messages[: history.head], *history.messages[start:])
            for part in message.parts
            if isinstance(part, Media) and part.kind == "image"
        )
        step = _Step(verdict, replacements, None, Fraction(before - after, before + images or 1))
        if step.saved >= _ENOUGH_SAVED:
            return step

        remaining = len(history) - start
        resume = start + 2 * (3 * remaining // 8 if verdict.keep == "quarter" else remaining // 4)
        if resume > start and not history.is_reply(resume - 1):
            resume -= 1
        if resume <= start or not self.cut_points:
            return step
        # The steps above take no account of tool calls.
        if resume not in self.cut_points or history.head > 2:
            resume = self._best_cut_point(sorted(self.cut_points, key=lambda point: abs(point - resume)))
        return step._replace(cut=Cut(Prefix.of(history, resume), marks_message_1=True))

    def by_tokens(self, verdict: SummaryCheck) -> _Step:
        replacements = self._replacements(native=True)
        deduplicated = self.edits.plus(replacements)
        fixed = self.size_of(replace(self.prompt, messages=())).raw
        saved = Fraction(self.size.raw - self.size_with(deduplicated).raw, max(1, self.size.raw - fixed))
        step = _Step(verdict, replacements, None, saved)

        def cut_at(point: int) -> Cut:
            return Cut(Prefix.of(self.history, point), marks_message_1=self.history.is_reply(1))

        def sizes(point: int | None) -> tuple[int, int]:
            """Its count, and its share of the whole, which usage or a refusal can show to be larger."""
            size = self.size_with(deduplicated.plus(cut=None if point is None else cut_at(point)))
            return size.tokens, (verdict.tokens or 0) * size.raw // max(1, self.size.raw)

        def tokens(point: int | None) -> int:
            return max(sizes(point))

        budget = verdict.budget if verdict.budget is not None else self.size.tokens
        is_refused = self.size.refused or verdict.reason == "refused"
        if is_refused:
            budget = min(budget, self.situation.share_of(self.size.estimate))
        if saved >= _ENOUGH_SAVED and tokens(None) <= budget:
            return step
        smallest = sizes(self.cut_points[-1] if self.cut_points else None)
        least, limit = max(smallest), self.size.tokens - 1 if self.limit is None else self.limit
        # A refused history is sure to fail as it is, so a cut that may help is made.
        if cannot_help(min(smallest) if is_refused else least, verdict, limit):
            advice = (
                f"No cut can help: what must stay takes {least:,} tokens, against a budget of {budget:,}. "
                f"That includes the first two messages. {remedy(self.prompt, self.size_of)}"
            )
            return _Step(replace(verdict, summarize=False, reason="cannot_help", advice=advice))
        if not self.cut_points:
            return step
        target = least + (1 - _ENOUGH_SAVED) * max(0, budget - least)
        first = bisect_left(
            self.cut_points, True, hi=len(self.cut_points) - 1, key=lambda point: tokens(point) <= target
        )
        return step._replace(cut=cut_at(self._best_cut_point(self.cut_points[first:])))

    def _best_cut_point(self, cut_points: list[int]) -> int:
        """The first of them, or one close to it at which the two sides still take turns."""
        detour = max(_LEAST_DETOUR, (len(self.history) - self.start) // 8)
        near = (point for point in cut_points if abs(point - cut_points[0]) <= detour)
        return next(filter(self.history.alternates_at, near), cut_points[0])

    def _replacements(self, native: bool) -> tuple[Replacement, ...]:
        edited = {(edit.message, edit.result) for edit in self.edits.replacements}
        return tuple(
            Replacement(read.message, read.result, Prefix.of(self.history, last.message + 1))
            for read, last in repeated_reads(self.history, self.start, edited, native)
            if read.is_longer_than_notice or not native
        )

    def _prompt_with(self, edits: Edits) -> Prompt:
        if edits == Edits():
            return self.history.prompt
        return parse_request(self.history.body_with(edits.apply(self.history)), self.history.format.name)

    def _text_length(self, edits: Edits) -> int:
        texts = map(self.history.format.texts, edits.apply(self.history))
        return sum(len(text or "") for message in texts for text in message)
