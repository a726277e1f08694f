"""Lose the least first: repeated file reads, old tool results, old turns, and last the middle of the newest result."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import chain, groupby

from msgspec.structs import replace

from tokensvc.checks.cline import ENOUGH_SAVED
from tokensvc.checks.editor import Editor
from tokensvc.checks.edits import Edits, Prefix, Replacement, Trim, as_ranges
from tokensvc.checks.reads import repeated_reads
from tokensvc.checks.results import Place
from tokensvc.checks.summarize import Situation, Size, Sizer, cannot_help
from tokensvc.schemas.replies import SummaryCheck

# Every edit breaks the prompt cache, so a trigger frees a good share of the budget, and of the room that the
# essentials leave in it. Turns are dropped only if clearing every result frees less than the last share of that room.
_FREED_BUDGET, _FREED_ROOM, _LEAST_FREED_ROOM = 0.3, 0.5, 0.15
_MOST_EXCHANGES_AT_ONCE = 4
_LEAST_KEPT_CHARACTERS = 200


class CannotHelpError(Exception):
    """What must stay is too large. The message is advice for the caller."""


class Trimmer:
    def __init__(self, editor: Editor, edits: Edits, size: Size, verdict: SummaryCheck, size_of: Sizer) -> None:
        """`size` is the history's with `edits`, on which `verdict` was given."""
        self._editor, self._edits, self._size, self._verdict, self._size_of = editor, edits, size, verdict, size_of
        self._history, self._essentials, self._edited = editor.history, editor.essentials, editor.apply(edits)
        self._is_refused = size.refused or verdict.reason == "refused"
        reads = [read for read in editor.reads if self._edited.is_whole(read.place)]
        self._replacements = tuple(
            Replacement(*read.place, Prefix.of(self._history, last.place[0] + 1))
            for read, last in repeated_reads(self._history, reads)
            if read.is_longer_than_notice and read.place in editor.results and self._is_old(read.place[0])
        )

    def new_edits(self, situation: Situation) -> tuple[Edits, Fraction]:
        """With the share of the history that replacing reads has saved."""
        prompt, size, verdict = self._editor.prompt_with(self._edits), self._size, self._verdict
        limit = situation.limit(prompt.reserved_output or 0)
        limit = size.tokens - 1 if limit is None else limit
        budget = size.tokens if verdict.budget is None else verdict.budget
        if self._is_refused:
            budget = min(budget, situation.share_of(size.estimate))
        deduplicated = self._with()
        fixed = self._size_of(replace(prompt, messages=())).raw
        saved = Fraction(size.raw - self._measure(deduplicated).raw, max(1, size.raw - fixed))
        if saved >= ENOUGH_SAVED and self._tokens(deduplicated) <= budget:
            return deduplicated, saved

        results, turns = self._old_results(), self._old_turns()
        smallest = self._with(results, turns)
        least = self._tokens(smallest)
        if least > limit or self._measure(smallest).refused:
            return self._shortening_newest(results, turns, budget, limit), saved
        # A refused history is sure to fail as it is, so whatever may help is done.
        if cannot_help(least, verdict, limit) and not self._is_refused:
            raise CannotHelpError(self._advice(least, budget))
        ceiling = budget if least <= budget else limit
        target = ceiling - min(_FREED_BUDGET * ceiling, _FREED_ROOM * (ceiling - least))
        if self._tokens(self._with(results)) <= max(target, ceiling - _LEAST_FREED_ROOM * (ceiling - least)):
            return self._fewest(len(results), lambda number: self._with(results[:number]), target), saved
        return self._fewest(len(turns), lambda number: self._with(results, turns[:number]), target), saved

    def _shortening_newest(self, results: list[Place], turns: list[list[int]], budget: int, limit: int) -> Edits:
        newest = [each for each in self._editor.results.values() if each.place[0] in self._essentials.newest]
        longest = max((len(result.text) for result in newest), default=0)

        def keeping(characters: int) -> Edits:
            places = [result.place for result in newest if result.is_longer_than(characters)]
            return self._with(results, turns, dict.fromkeys(places, characters))

        smallest = keeping(_LEAST_KEPT_CHARACTERS)
        least = self._tokens(smallest)
        if (self._measure(smallest).raw if self._is_refused else least) > limit or smallest == Edits():
            raise CannotHelpError(self._advice(least, limit, smallest))
        # A cut needs no more than a hundredth's precision, and each try tokenizes what is kept.
        steps = range(max(longest, _LEAST_KEPT_CHARACTERS), _LEAST_KEPT_CHARACTERS - 1, -max(1, longest // 1000))
        steps_and_least = [*steps, _LEAST_KEPT_CHARACTERS]
        return self._fewest(
            len(steps), lambda step: keeping(steps_and_least[step]), budget if least <= budget else limit
        )

    def _old_results(self) -> list[Place]:
        replaced = {(edit.message, edit.result) for edit in self._replacements} | self._edited.replaced
        return [
            place
            for place, result in self._editor.results.items()
            if self._is_old(place[0]) and result.is_longer_than(0)
            if place not in replaced and self._edited.shortened.get(place) != 0
        ]

    def _old_turns(self) -> list[list[int]]:
        """What can be deleted, oldest first. A long turn goes an exchange at a time, and its request last."""
        history, starts, turns = self._history, self._essentials.turn_starts, []
        exchanges = [history.exchange_of(point) for point in history.cut_points if point not in self._essentials.kept]
        live = [list(exchange) for exchange in exchanges if any(map(self._is_old, exchange))]
        for _, group in groupby(live, key=lambda exchange: bisect_right(starts, exchange[-1])):
            turn = list(group)
            if len(turn) <= _MOST_EXCHANGES_AT_ONCE:
                turns.append(list(chain(*turn)))
            else:
                turns += sorted(turn, key=lambda exchange: exchange[-1] in starts)
        return turns

    def _is_old(self, index: int) -> bool:
        """What the provider ignores costs nothing, so it is left alone."""
        is_live = index not in self._edited.gone and not self._history.messages[index].is_ignored
        return is_live and index not in self._essentials.newest

    def _with(
        self, cleared: Sequence[Place] = (), turns: Sequence[list[int]] = (), shortened: dict[Place, int] | None = None
    ) -> Edits:
        deleted = set(chain(*turns))
        results = {place: 0 for place in cleared if place[0] not in deleted} | (shortened or {})
        if not results and not deleted:
            return Edits(self._replacements)
        prefix = Prefix.of(self._history, 1 + max([*deleted, *(index for index, _ in results)]))
        return Edits(self._replacements, trims=(Trim(prefix, tuple(results.items()), tuple(as_ranges(deleted))),))

    def _fewest(self, most: int, edits_for: Callable[[int], Edits], target: float) -> Edits:
        return edits_for(bisect_left(range(most), True, key=lambda number: self._tokens(edits_for(number)) <= target))

    def _measure(self, new: Edits) -> Size:
        return self._size_of(self._editor.prompt_with(self._edits.plus(new)))

    def _tokens(self, new: Edits) -> int:
        """Its count, or its share of the whole, which usage or a refusal can show to be larger."""
        size = self._measure(new)
        return max(size.tokens, (self._verdict.tokens or 0) * size.raw // max(1, self._size.raw))

    def _advice(self, least: int, room: int, smallest: Edits | None = None) -> str:
        """Names the largest of the parts that stay, without the results in them that could be shortened."""
        history, prompt = self._history, self._history.prompt
        bare = replace(prompt, messages=(), system=(), tools=())
        own = {"the instructions": replace(bare, system=prompt.system), "the tools": replace(bare, tools=prompt.tools)}
        shortened = {index for index, _ in self._editor.apply(self._edits.plus(smallest or Edits())).shortened}
        sizes = {
            name: self._size_of(
                replace(own.get(name, bare), messages=tuple(history.messages[i] for i in indices if i not in shortened))
            ).raw
            for name, indices in self._essentials.parts.items()
        }
        largest = max(sizes, key=sizes.__getitem__)
        return (
            f"No cut can help: what must stay takes {least:,} tokens, with room for {room:,}. Its largest part is "
            f"{largest}, at about {sizes[largest]:,}. Make that smaller, or use a model with a larger window."
        )
