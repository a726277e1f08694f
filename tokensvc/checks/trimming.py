"""Lose the least first: repeated file reads, old tool results, old turns, skills and the user's answers, and last the
middle of what must stay. Sizes are in the situation's unit, tokens or bytes."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from fractions import Fraction

from msgspec.structs import replace

from tokensvc.checks.cline import ENOUGH_SAVED
from tokensvc.checks.editor import Editor
from tokensvc.checks.edits import Edits, Prefix, Replacement
from tokensvc.checks.losses import Loss, Losses, trim_of
from tokensvc.checks.reads import repeated_reads
from tokensvc.checks.summarize import Situation, Size, Sizer, cannot_help
from tokensvc.formats import Prompt
from tokensvc.schemas.replies import SummaryCheck

# Every edit breaks the prompt cache, so a trigger frees a good share of the budget, and of the room that the
# essentials leave in it. Turns are dropped only if clearing every result frees less than the last share of that room.
_FREED_BUDGET, _FREED_ROOM, _MIN_FREED_ROOM = 0.3, 0.5, 0.15
_MIN_KEPT_CHARACTERS = 200
# A model cannot work on with much less of its newest result, so guidance gives way before the result gets shorter.
_USEFUL_CHARACTERS = 2000


class CannotHelpError(Exception):
    """What must stay is too large. The message is advice for the caller."""


class Trimmer:
    def __init__(
        self, editor: Editor, edits: Edits, situation: Situation, verdict: SummaryCheck, size_of: Sizer
    ) -> None:
        """`verdict` was given on the history with `edits`."""
        self._editor, self._edits, self._verdict, self._size_of = editor, edits, verdict, size_of
        self._history, self._situation, self._prompt = editor.history, situation, editor.prompt_with(edits)
        self._size = size_of(self._prompt)
        self._is_refused = self._size.refused or verdict.reason == "refused"
        edited = editor.apply(edits)
        self._losses = Losses(editor, edited)
        reads = [read for read in editor.reads if edited.is_whole(read.place)]
        self._replacements = tuple(
            Replacement(*read.place, Prefix.of(self._history, last.place[0] + 1))
            for read, last in repeated_reads(self._history, reads)
            if read.is_longer_than_notice and read.place in editor.results and self._losses.is_old(read.place[0])
        )

    def new_edits(self) -> tuple[Edits, Fraction]:
        """With the share of the history that replacing reads has saved."""
        prompt, size, verdict, situation = self._prompt, self._size, self._verdict, self._situation
        limit = situation.limit(prompt.reserved_output or 0)
        limit = size.tokens - 1 if limit is None else limit
        budget = size.tokens if verdict.budget is None else verdict.budget
        if self._is_refused:
            budget = min(budget, situation.share_of(size.estimate))
        deduplicated = self._with([])
        fixed = self._size_of(replace(prompt, messages=())).raw
        saved = Fraction(size.raw - self._size_of(self._prompt_with(deduplicated)).raw, max(1, size.raw - fixed))
        if saved >= ENOUGH_SAVED and self._tokens(deduplicated) <= budget:
            return deduplicated, saved
        return self._trimmed(budget, limit), saved

    def _trimmed(self, budget: int, limit: int) -> Edits:
        replaced = {(edit.message, edit.result) for edit in self._replacements}
        clearing, turns = self._losses.old_results(spared=replaced), self._losses.old_turns()
        forced: list[Loss] = []
        if self._situation.unit == "bytes":
            # Media can be most of a body and little of what the model knows. A cap that is only known to lie below the
            # refused size is not met by staying just under that size, so the budget is the measure.
            clearing = [*self._losses.old_media(), *clearing]
            forced = self._needed(self._losses.kept_media(), [*clearing, *turns], budget) or []
        if not self._fits(self._with([*forced, *clearing, *turns]), limit):
            forced += [*clearing, *turns]
            guidance = self._losses.guidance()
            needed = self._needed(guidance, forced, limit)
            return self._shortening_kept([*forced, *(guidance if needed is None else needed)], budget, limit)

        def losing(number: int) -> Edits:
            return self._with([*forced, *[*clearing, *turns][:number]])

        least = self._tokens(losing(len(clearing) + len(turns)))
        # A refused history is sure to fail as it is, so whatever may help is done.
        if cannot_help(least, self._verdict, limit) and not self._is_refused:
            raise CannotHelpError(self._advice(least, budget))
        ceiling = budget if least <= budget else limit
        target = ceiling - min(_FREED_BUDGET * ceiling, _FREED_ROOM * (ceiling - least))
        if self._tokens(losing(len(clearing))) <= max(target, ceiling - _MIN_FREED_ROOM * (ceiling - least)):
            return self._fewest(len(clearing), losing, target)
        return self._fewest(len(turns), lambda number: losing(len(clearing) + number), target)

    def _needed(self, losses: list[Loss], others: list[Loss], room: int) -> list[Loss] | None:
        """The fewest of `losses` that leave room for a useful part of the newest exchange. None if all are too few."""
        others = [*others, self._losses.shortening(_USEFUL_CHARACTERS)]
        if not losses or self._fits(self._with(others), room):
            return []
        numbers = range(len(losses) + 1)
        number = bisect_left(numbers, True, key=lambda number: self._fits(self._with(others + losses[:number]), room))
        return losses[:number] if number in numbers else None

    def _shortening_kept(self, losses: list[Loss], budget: int, limit: int) -> Edits:
        def keeping(characters: int) -> Edits:
            return self._with([*losses, self._losses.shortening(characters)])

        if self._fits(whole := self._with(losses), limit):
            return whole
        smallest = keeping(_MIN_KEPT_CHARACTERS)
        least = self._tokens(smallest)
        surely = self._size_of(self._prompt_with(smallest)).raw if self._is_refused else least
        if surely > limit or smallest == Edits():
            raise CannotHelpError(self._advice(least, limit, smallest))
        # A cut needs no more than a hundredth's precision, and each try tokenizes what is kept.
        longest = self._losses.longest_kept_text
        steps = range(max(longest, _MIN_KEPT_CHARACTERS), _MIN_KEPT_CHARACTERS - 1, -max(1, longest // 1000))
        steps_and_least = [*steps, _MIN_KEPT_CHARACTERS]
        return self._fewest(
            len(steps), lambda step: keeping(steps_and_least[step]), budget if least <= budget else limit
        )

    def _with(self, losses: Sequence[Loss]) -> Edits:
        trim = trim_of(self._history, losses)
        return Edits(self._replacements, trims=(trim,) if trim else ())

    def _fewest(self, most: int, edits_for: Callable[[int], Edits], target: float) -> Edits:
        return edits_for(bisect_left(range(most), True, key=lambda number: self._tokens(edits_for(number)) <= target))

    def _prompt_with(self, new: Edits) -> Prompt:
        return self._editor.prompt_with(self._edits.plus(new))

    def _fits(self, new: Edits, room: int) -> bool:
        size = self._size_of(self._prompt_with(new))
        return not size.refused and self._scaled(size) <= room

    def _tokens(self, new: Edits) -> int:
        return self._scaled(self._size_of(self._prompt_with(new)))

    def _scaled(self, size: Size) -> int:
        """Its count, or its share of the whole, which usage or a refusal can show to be larger."""
        return max(size.tokens, (self._verdict.tokens or 0) * size.raw // max(1, self._size.raw))

    def _advice(self, least: int, room: int, smallest: Edits | None = None) -> str:
        """Names the largest of the parts that stay, without the messages in them that could be shortened."""
        history, prompt, unit = self._history, self._history.prompt, self._situation.unit
        bare = replace(prompt, messages=(), system=(), tools=())
        own = {"the instructions": replace(bare, system=prompt.system), "the tools": replace(bare, tools=prompt.tools)}
        shortened = self._editor.apply(self._edits.plus(smallest or Edits())).changed
        parts = self._editor.essentials.parts | ({} if smallest else self._losses.guidance_parts())
        sizes = {
            name: self._size_of(
                replace(own.get(name, bare), messages=tuple(history.messages[i] for i in indices if i not in shortened))
            ).raw
            for name, indices in parts.items()
        }
        largest = max(sizes, key=sizes.__getitem__)
        other_way = "use a model with a larger window" if unit == "tokens" else "raise the gateway's limit on a body"
        return (
            f"No cut can help: what must stay takes {least:,} {unit}, with room for {room:,}. Its largest part is "
            f"{largest}, at about {sizes[largest]:,}. Make that smaller, or {other_way}."
        )
