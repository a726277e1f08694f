"""Cline's steps: replace repeated file reads, and if that saves too little, cut half or three quarters."""

from fractions import Fraction

from tokensvc.checks.editor import Editor
from tokensvc.checks.edits import Cut, Edits, Prefix, Replacement
from tokensvc.checks.history import KEPT_HEAD, History
from tokensvc.checks.reads import repeated_reads
from tokensvc.formats import Media
from tokensvc.schemas.replies import SummaryCheck

ENOUGH_SAVED = Fraction(3, 10)
# By how many messages a cut may move so that the two sides still take turns.
_MIN_DETOUR = 6


def edit_as_cline(editor: Editor, edits: Edits, verdict: SummaryCheck) -> tuple[Edits, Fraction]:
    """The new edits, and the share of the history that replacing reads has saved."""
    history, edited = editor.history, editor.apply(edits)
    start = edits.cut.resume if edits.cut else history.head
    reads = [read for read in editor.reads if read.place[1] is None and read.place[0] >= KEPT_HEAD]
    new = Edits(
        tuple(
            Replacement(*read.place, Prefix.of(history, last.place[0] + 1))
            for read, last in repeated_reads(history, [read for read in reads if edited.is_whole(read.place)])
            if read.place[0] not in editor.essentials.frozen
        )
    )
    before, after = (_text_length(editor, each) for each in (edits, edits.plus(new)))
    live = (message for index, message in enumerate(history.messages) if index not in edited.gone)
    images = sum(
        len(part.data) for each in live for part in each.parts if isinstance(part, Media) and part.kind == "image"
    )
    saved = Fraction(before - after, before + images or 1)

    remaining = len(history) - start
    resume = start + 2 * (3 * remaining // 8 if verdict.keep == "quarter" else remaining // 4)
    if resume > start and not history.is_reply(resume - 1):
        resume -= 1
    cut_points = [point for point in history.cut_points if point > start]
    if saved >= ENOUGH_SAVED or resume <= start or not cut_points:
        return new, saved
    # The steps above take no account of tool calls.
    if resume not in cut_points or history.head > KEPT_HEAD:
        resume = _nearest(history, cut_points, resume, detour=max(_MIN_DETOUR, remaining // 8))
    return Edits(new.replacements, Cut(Prefix.of(history, resume), marks_message_1=True)), saved


def _nearest(history: History, cut_points: list[int], wanted: int, detour: int) -> int:
    """Or one close to it at which the two sides still take turns."""
    points = sorted(cut_points, key=lambda point: abs(point - wanted))
    near = (point for point in points if abs(point - points[0]) <= detour)
    return next((point for point in near if history.is_reply(history.head - 1) != history.is_reply(point)), points[0])


def _text_length(editor: Editor, edits: Edits) -> int:
    texts = map(editor.history.format.texts, editor.apply(edits).messages)
    return sum(len(text or "") for message in texts for text in message)
