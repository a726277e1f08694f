"""Apply edits to a history. Whatever they say, its essentials stay, and no notice points at something that is gone."""

from functools import cached_property
from typing import NamedTuple

from tokensvc.checks.edits import Edits, as_ranges
from tokensvc.checks.essentials import Essentials
from tokensvc.checks.history import History
from tokensvc.checks.reads import READ_NOTICE, Read, file_reads, without_file
from tokensvc.checks.replies import shortened_reply
from tokensvc.checks.results import CLEARED_NOTICE, MEDIA_NOTICE, Place, ToolResult, tool_results, with_result
from tokensvc.formats import Prompt, parse_request
from tokensvc.formats.reading import Json

CUT_NOTICE = (
    "[Earlier messages were removed here to fit the context window. "
    "The opening request and the latest exchanges remain.]"
)


class Edited(NamedTuple):
    messages: list[Json]
    gone: set[int]
    deleted: list[tuple[int, int]]  # the same, less the replies that became a notice
    shortened: dict[Place, int]  # how many characters each keeps
    replaced: set[Place]
    replies: dict[int, int]  # the shortened ones, and how many characters of each text they keep
    detached: set[int]  # the messages that lost their attachments

    @property
    def changed(self) -> set[int]:
        """The messages that a trim made smaller."""
        return {*(index for index, _ in self.shortened), *self.replies, *self.detached}

    def is_whole(self, place: Place) -> bool:
        return place[0] not in self.gone and place not in self.shortened and place not in self.replaced


class Editor:
    def __init__(self, history: History, essentials: Essentials) -> None:
        self.history, self.essentials = history, essentials

    @cached_property
    def reads(self) -> list[Read]:
        return file_reads(self.history)

    @cached_property
    def results(self) -> dict[Place, ToolResult]:
        """Those that may be edited. One in text that also holds the user's words may not."""
        frozen, requests = self.essentials.frozen, set(self.essentials.turn_starts)
        return {
            (index, ordinal): result
            for result in tool_results(self.history)
            for index, ordinal in [result.place]
            if index not in frozen and (ordinal is not None or index not in requests)
        }

    def prompt_with(self, edits: Edits) -> Prompt:
        if edits == Edits():
            return self.history.prompt
        return parse_request(self.history.body_with(self.apply(edits).messages), self.history.format.name)

    def apply(self, edits: Edits) -> Edited:
        history, essentials, messages = self.history, self.essentials, list(self.history.wire)
        trimmed = {index for trim in edits.trims for start, end in trim.deleted for index in range(start, end + 1)}
        unwanted = trimmed.union(range(history.head, edits.cut.resume) if edits.cut else ()) - essentials.kept
        gone = {index for index in unwanted if unwanted.issuperset(history.exchange_of(index))}
        shortened = {
            place: characters
            for trim in edits.trims
            for place, characters in trim.results
            if place in self.results and place[0] not in gone and (characters or place[0] not in essentials.newest)
        }
        replaced = {(edit.message, edit.result) for edit in edits.replacements if edit.message not in essentials.frozen}
        untouched = gone | essentials.frozen
        replies = {index: kept for trim in edits.trims for index, kept in trim.replies if index not in untouched}
        detached = {index for trim in edits.trims for index in trim.attachments} - untouched
        edited = Edited([], gone, [], shortened, replaced, replies, detached)

        for index, characters in replies.items():
            messages[index] = shortened_reply(history.messages[index], messages[index], characters)
        for index in detached:
            messages[index] = history.format.without_attachments(messages[index], MEDIA_NOTICE)
        for place, characters in shortened.items():
            messages[place[0]] = with_result(
                history, messages[place[0]], place, self.results[place].shortened(characters)
            )
        shown_later = self._shown_later(edits, edited) if replaced else set()
        for index, ordinal in replaced - shortened.keys():
            notice = READ_NOTICE if (index, ordinal) in shown_later else CLEARED_NOTICE
            messages[index] = without_file(messages[index], ordinal, history.format, notice)
        if edits.cut and edits.cut.marks_message_1 and 1 not in essentials.kept:
            texts = [position for position, text in enumerate(history.format.texts(messages[1])) if text is not None]
            messages[1] = history.format.with_text(messages[1], texts[0], CUT_NOTICE) if texts else messages[1]

        resume = 0
        for start, end in as_ranges(gone):
            notice_message = self._notice_for(start, end, gone, is_trim=start in trimmed or end in trimmed)
            edited.messages.extend([*messages[resume:start], *([notice_message] if notice_message else [])])
            becomes_notice = notice_message is not None and start < end and self._is_plain_reply(start)
            edited.deleted.append((start + (becomes_notice and not history.is_reply(end + 1)), end))
            resume = end + 1
        edited.messages.extend(messages[resume:])
        return edited

    def _shown_later(self, edits: Edits, edited: Edited) -> set[Place]:
        """The reads whose file a later one still shows. Those after the last edit do not count, or a notice could
        change between triggers and break the cache."""
        known = max(edit.prefix.length for edit in edits.replacements)
        subjects, places = set(), set()
        for read in reversed(self.reads):
            if read.subject in subjects:
                places.add(read.place)
            elif read.place[0] < known and edited.is_whole(read.place):
                subjects.add(read.subject)
        return places

    def _notice_for(self, start: int, end: int, gone: set[int], is_trim: bool) -> Json | None:
        """A message in place of a deleted range, where the two sides would otherwise stop taking turns."""
        history, format = self.history, self.history.format
        before, after = (
            next((index for index in side if index not in gone and not history.messages[index].is_instruction), None)
            for side in (range(start - 1, -1, -1), range(end + 1, len(history)))
        )
        if before is None or after is None or history.is_reply(before) != history.is_reply(after):
            return None
        if history.is_reply(before):
            return format.user_message(CUT_NOTICE, history.wire[0]) if is_trim or format.needs_alternation else None
        reply = next((history.wire[index] for index in range(start, end + 1) if history.is_reply(index)), None)
        if reply is None or not is_trim:
            return None
        return {**format.user_message(CUT_NOTICE, reply), "role": reply.get("role", "assistant")}

    def _is_plain_reply(self, index: int) -> bool:
        parts = self.history.messages[index].parts
        return self.history.is_reply(index) and all(isinstance(part, str) for part in parts)
