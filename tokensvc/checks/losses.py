"""What a history can still lose, kind by kind. Each list is in the order in which its entries go."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import chain, groupby
from typing import NamedTuple

from tokensvc.checks.editor import Edited, Editor
from tokensvc.checks.edits import Prefix, Trim, as_ranges
from tokensvc.checks.guidance import guidance_in
from tokensvc.checks.history import History
from tokensvc.checks.replies import longest_text
from tokensvc.checks.results import MIN_CUT_CHARACTERS, Place, ToolResult
from tokensvc.formats import Media, Part, Result

_MAX_EXCHANGES_AT_ONCE = 4


class Loss(NamedTuple):
    """One step of a trim. The numbers beside results and replies are the characters that stay."""

    results: Sequence[tuple[Place, int]] = ()
    deleted: Sequence[int] = ()
    replies: Sequence[tuple[int, int]] = ()
    attachments: Sequence[int] = ()


def trim_of(history: History, losses: Sequence[Loss]) -> Trim | None:
    deleted = {index for loss in losses for index in loss.deleted}
    # Where two steps name the same result, the shorter form comes last and wins.
    by_length = sorted((each for loss in losses for each in loss.results), key=lambda each: -each[1])
    results = {place: characters for place, characters in by_length if place[0] not in deleted}
    replies = {index: characters for loss in losses for index, characters in loss.replies if index not in deleted}
    attachments = {index for loss in losses for index in loss.attachments} - deleted
    touched = [*deleted, *(index for index, _ in results), *replies, *attachments]
    if not touched:
        return None
    prefix, ranges = Prefix.of(history, 1 + max(touched)), tuple(as_ranges(deleted))
    return Trim(prefix, tuple(results.items()), ranges, tuple(replies.items()), tuple(sorted(attachments)))


class Losses:
    def __init__(self, editor: Editor, edited: Edited) -> None:
        """`edited` has the earlier edits, whose losses are not listed again."""
        self._history, self._essentials, self._edited = editor.history, editor.essentials, edited
        self._results = editor.results
        self._guidance = guidance = guidance_in(editor.history, editor.essentials)
        self._guiding_places = {*guidance.answers, *guidance.skills}
        guiding = [*(index for index, _ in self._guiding_places), *guidance.messages]
        self._spared = self._essentials.kept.union(*map(self._history.exchange_of, guiding))

    def is_old(self, index: int) -> bool:
        return self._is_live(index) and index not in self._essentials.newest

    def old_results(self, spared: Collection[Place]) -> list[Loss]:
        places = [place for place in self._results if place not in spared and place not in self._guiding_places]
        return self._clearing(sorted(places, key=lambda place: place in self._guidance.earlier_skills))

    def old_turns(self) -> list[Loss]:
        """A long turn goes an exchange at a time, and its request last."""
        history, starts, turns = self._history, self._essentials.turn_starts, []
        exchanges = [history.exchange_of(point) for point in history.cut_points if point not in self._spared]
        live = [list(exchange) for exchange in exchanges if any(map(self.is_old, exchange))]
        for _, group in groupby(live, key=lambda exchange: bisect_right(starts, exchange[-1])):
            turn = list(group)
            if len(turn) <= _MAX_EXCHANGES_AT_ONCE:
                turns.append(list(chain(*turn)))
            else:
                turns += sorted(turn, key=lambda exchange: exchange[-1] in starts)
        return [Loss(deleted=turn) for turn in turns]

    def guidance(self) -> list[Loss]:
        """Skills go before answers, as they can be loaded again."""
        losses: list[Loss] = []
        for places in (self._guidance.skills, self._guidance.answers):
            losses += [*self._clearing(places), *self._deleting(index for index, _ in places)]
        return losses + self._deleting(self._guidance.messages)

    def guidance_parts(self) -> dict[str, list[int]]:
        """By what to call them in advice."""
        named = {"the loaded skills": self._guidance.skills, "the user's answers": self._guidance.answers}
        return {name: sorted({index for index, _ in places if self.is_old(index)}) for name, places in named.items()}

    def old_media(self) -> list[Loss]:
        return [loss for index, loss in self._media if index not in self._spared]

    def kept_media(self) -> list[Loss]:
        """The largest first. What the user has only just sent is not among them: the user should hear of that."""
        newest = self._essentials.newest
        is_in_loop = any(self._history.format.result_count(self._history.wire[index]) for index in newest)
        kept = [each for each in self._media if each[0] in self._spared and (is_in_loop or each[0] not in newest)]
        kept.sort(key=lambda each: -_media_bytes(self._history.messages[each[0]].parts))
        return [loss for _, loss in kept]

    def shortening(self, characters: int) -> Loss:
        """Of the newest results and of the replies that stay, all that are longer than this."""
        results = [(each.place, characters) for each in self._newest_results if each.is_longer_than(characters)]
        long = (index for index, length in self._kept_replies.items() if length > characters + MIN_CUT_CHARACTERS)
        return Loss(results, replies=[(index, characters) for index in long])

    @property
    def longest_kept_text(self) -> int:
        return max([*(len(result.text) for result in self._newest_results), *self._kept_replies.values()], default=0)

    @cached_property
    def _newest_results(self) -> list[ToolResult]:
        return [result for result in self._results.values() if result.place[0] in self._essentials.newest]

    @cached_property
    def _kept_replies(self) -> dict[int, int]:
        """With the length of the longest text in each. In a plain chat the reply is what the user is talking about."""
        history, kept = self._history, sorted(self._spared - self._essentials.frozen)
        if not (history.prompt.tools or self._results):
            return {}
        replies = (index for index in kept if history.is_reply(index) and self._is_live(index))
        return {
            index: longest_text(history.messages[index]) for index in replies if not history.messages[index].is_summary
        }

    @cached_property
    def _media(self) -> list[tuple[int, Loss]]:
        """Each step that takes media out of a message and leaves its words."""
        found = [
            (place[0], Loss([(place, len(result.text) + 1)]))
            for place, result in self._results.items()
            if result.has_media and self._edited.is_whole(place)
        ]
        found += (
            (index, Loss(attachments=[index]))
            for index, message in enumerate(self._history.messages)
            if Media in map(type, message.parts) and not self._history.is_reply(index)
            if index not in self._essentials.frozen and index not in self._edited.detached
        )
        return sorted((each for each in found if self._is_live(each[0])), key=lambda each: each[0])

    def _is_live(self, index: int) -> bool:
        """What the provider ignores costs nothing, so it is left alone."""
        return index not in self._edited.gone and not self._history.messages[index].is_ignored

    def _clearing(self, places: Iterable[Place]) -> list[Loss]:
        return [
            Loss([(place, 0)])
            for place in places
            if place in self._results and self.is_old(place[0]) and self._results[place].is_longer_than(0)
            if place not in self._edited.replaced and self._edited.shortened.get(place) != 0
        ]

    def _deleting(self, indices: Iterable[int]) -> list[Loss]:
        kept = self._essentials.kept
        exchanges = (self._history.exchange_of(index) for index in indices if self.is_old(index) and index not in kept)
        return [Loss(deleted=exchange) for exchange in dict.fromkeys(exchanges)]


def _media_bytes(parts: Iterable[Part]) -> int:
    return sum(
        len(part.data) if isinstance(part, Media) else _media_bytes(part.parts)
        for part in parts
        if isinstance(part, Media | Result)
    )
