"""Measure each message of a session once, although every later call repeats it.

Older messages are folded into one block, which has their digest and their counts. Only the rest of a request is parsed.
"""

from collections import OrderedDict
from typing import Any, NamedTuple

from msgspec.structs import replace

from tokensvc.calibration.sample import folded
from tokensvc.catalog import Profile
from tokensvc.checks.cache import CachePrefix, blocks_in
from tokensvc.conversations.reported_turn import Messages, conversation_named
from tokensvc.counting.measure import Block
from tokensvc.counting.sections import first_kept_reasoning
from tokensvc.errors import InvalidInputError
from tokensvc.formats import FORMATS
from tokensvc.formats.prompt import ALL_TURNS
from tokensvc.logs import MAX_OPEN_SESSIONS
from tokensvc.schemas.fields import FeedbackFields
from tokensvc.service.reported_call import MeasuredRequest, describe_messages

# The newest messages stay as they are: agents move their cache marks among them, and the learner looks at them.
_MIN_UNFOLDED, _MAX_UNFOLDED = 12, 24


class _Fold(NamedTuple):
    wire: list[Any]  # the start of the request's list that it stands for
    head: int  # how many of those are system text, which is parsed each time
    block: Block
    digests: list[tuple[int | None, bytes]]
    messages: Messages
    content_blocks: int
    # A model may forget its reasoning at the user's next message. If this fold holds some, here is the last without.
    settled: "_Fold | None"
    is_settled: bool


class Folder:
    def __init__(self) -> None:
        self._folds: OrderedDict[object, tuple[Profile, _Fold]] = OrderedDict()

    def measure(self, fields: FeedbackFields, model: str, profile: Profile) -> MeasuredRequest:
        name, format, request = (
            conversation_named(fields.get("conversation")),
            fields.get("format"),
            fields.get("request"),
        )
        if not (name and format and isinstance(request, dict)):
            return MeasuredRequest.of(fields, model, profile)
        key = FORMATS[format].list_key
        if not isinstance(wire := request.get(key), list):
            return MeasuredRequest.of(fields, model, profile)
        measured_with, fold = self._folds.pop((name, format), (None, None))
        if fold and (measured_with != profile or wire[: len(fold.wire)] != fold.wire):
            fold = None
        while fold:
            rest: Any = {**fields, "request": {**request, key: wire[: fold.head] + wire[len(fold.wire) :]}}
            try:
                measured = MeasuredRequest.of(rest, model, profile)
            except InvalidInputError:  # measuring it whole names the right message
                fold = None
                break
            if not measured.prompt.messages or _bears_on_earlier_messages(measured):
                fold = None
            elif not fold.is_settled and first_kept_reasoning(measured.prompt, profile):
                fold = fold.settled
            else:
                break
        if fold is None:
            measured = MeasuredRequest.of(fields, model, profile)
        if longer := _longer(fold, measured, wire, key) or fold:
            self._folds[name, format] = profile, longer
            if len(self._folds) > MAX_OPEN_SESSIONS:
                self._folds.popitem(last=False)
        return _joined(fold, measured) if fold else measured


def _bears_on_earlier_messages(rest: MeasuredRequest) -> bool:
    """A provider's summary hides them, and a tool is loaded only where it is first named."""
    return not _can_be_folded(rest) or any(each.is_summary or each.tools for each in rest.prompt.messages)


def _can_be_folded(request: MeasuredRequest) -> bool:
    prompt = request.prompt
    return not (prompt.held_by or prompt.clearing or prompt.cites) and prompt.reasoning_turns in (None, 1, ALL_TURNS)


def _longer(fold: _Fold | None, rest: MeasuredRequest, wire: list[Any], key: str) -> _Fold | None:
    """It ends before a reply, so that no tool result is parted from its call."""
    messages = rest.prompt.messages
    if len(messages) <= _MAX_UNFOLDED or rest.prefix is None or not _can_be_folded(rest):
        return None
    places = range(len(messages) - _MIN_UNFOLDED, 0, -1)
    cut = next((each for each in places if messages[each].role == "assistant" != messages[each - 1].role), None)
    if cut is None or (head := messages[0].index) is None or (index := messages[cut].index) is None:
        return None
    end = index + _shift(fold)
    blocks = [block for block in rest.measure.blocks if block.section == "messages"][:cut]
    return _Fold(
        wire=wire[:end],
        head=head,
        block=folded([fold.block, *blocks] if fold else blocks),
        digests=_digests(fold, rest.prefix, cut),
        messages=(fold.messages if fold else Messages()).extended(describe_messages(rest.prefix, rest.measure)[:cut]),
        content_blocks=(fold.content_blocks if fold else 0) + len(blocks_in({key: wire[head + _shift(fold) : end]})),
        settled=fold and (fold._replace(settled=None) if fold.is_settled else fold.settled),
        is_settled=cut <= first_kept_reasoning(rest.prompt, rest.profile),
    )


def _joined(fold: _Fold, rest: MeasuredRequest) -> MeasuredRequest:
    prefix, blocks = rest.prefix, rest.measure.blocks
    assert prefix is not None
    start = len(blocks) - len(prefix.messages)
    return replace(
        rest,
        measure=replace(rest.measure, blocks=(*blocks[:start], fold.block, *blocks[start:])),
        prefix=replace(
            prefix,
            messages=_digests(fold, prefix),
            blocks=fold.content_blocks + prefix.blocks,
            marks=[fold.content_blocks + mark for mark in prefix.marks],
        ),
        messages=fold.messages.extended(describe_messages(prefix, rest.measure)),
        is_folded=True,
    )


def _shift(fold: _Fold | None) -> int:
    """By how much a message's place in the whole list exceeds its place in the rest."""
    return len(fold.wire) - fold.head if fold else 0


def _digests(fold: _Fold | None, rest: CachePrefix, end: int | None = None) -> list[tuple[int | None, bytes]]:
    shift = _shift(fold)
    moved = [(None if place is None else place + shift, digest) for place, digest in rest.messages[:end]]
    return [*fold.digests, *moved] if fold else moved
