"""Each report is judged once, before anything is learned from it, by its miss divided by the error expected for it."""

from enum import Enum
from math import hypot

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.calibration.constants import (
    BOUND_STDDEVS,
    JUMP_WEIGHT,
    MAX_ERROR_SHARE,
    MAX_EXTRA_TOKENS,
    MAX_OFFSET,
    NOISE_TOKENS,
    OUTLIER_STDDEVS,
    PRIOR_STDDEVS,
    USUAL_TEXT_ERROR,
)
from tokensvc.calibration.noise import noise_at
from tokensvc.calibration.observations import Report
from tokensvc.calibration.point import Point
from tokensvc.calibration.slopes import NO_SLOPES, Caller, Slopes, Step


class Verdict(Enum):
    """The value is the reason that the caller is given."""

    ACCEPTED = ""
    # These are the size of their request, so they anchor its conversation.
    UNREAD = "the request holds content that was not read, so its size counts for its own conversation alone"
    OUTLIER = (
        "the reported size is far from what this route has been reporting; it counts for its own conversation, "
        "and for the route if later reports agree"
    )
    # These are not.
    UNUSABLE = "the report holds no size of the request"
    OTHER_PROFILE = "the request was measured with a tokenizer or family that the route no longer uses"
    TRUNCATED = "the reported size is far below the request's own text, so the gateway seems to have cut it short"
    TOO_LARGE = (
        "the reported size is too far above the request to be its size; it may be a sum over several calls, "
        "or else the route's limit is too low and should be overridden"
    )
    SERVER_TOOL = "the reported size seems to include what one of the provider's own tools read during the call"

    @property
    def is_a_size(self) -> bool:
        return self in (Verdict.ACCEPTED, Verdict.UNREAD, Verdict.OUTLIER)


class Window(Struct, frozen=True, gc=False):
    """What is known of the largest prompt that the gateway takes."""

    max_input: int | None = None
    truncates: bool = False  # it cuts a longer prompt in silence


class Prediction(Struct, frozen=True, gc=False):
    request: Point
    estimate: float
    stddev: float  # the error that is expected of the estimate
    margin: float
    base: Point | None  # the report that it rests on
    anchored: bool
    continues: bool  # the base is an earlier turn of the same conversation
    left_out: float  # of the offset, so that there is room under the limit

    @property
    def raw(self) -> float:
        return self.request.raw

    @property
    def earlier_turn(self) -> Point | None:
        return self.base if self.continues else None


class Judgement(Struct, frozen=True, array_like=True, gc=False):
    report: Point
    client: str
    at: int
    verdict: Verdict
    z_score: float  # its miss divided by the expected error; 0 for the first, which has only the prior to go by
    step: Step  # from the report that its estimate rested on
    is_anchored: bool
    carried: float  # the excess of its conversation before it
    starts_excess: bool  # with this report, its conversation leaves what the route knew of such requests

    @property
    def caller(self) -> Caller:
        """Callers that give no name may be many, so each of their conversations stands for one."""
        return self.client or self.report.conversation

    @property
    def is_jump(self) -> bool:
        return abs(self.z_score) > BOUND_STDDEVS

    @property
    def is_far_off(self) -> bool:
        return abs(self.z_score) > OUTLIER_STDDEVS

    def vindicated(self) -> "Judgement":
        report = replace(self.report, excess=0.0, is_confirmed=True, is_jump=False)
        return replace(self, report=report, verdict=Verdict.ACCEPTED, z_score=0.0, starts_excess=False)


def judge(observed: Report, number: int, prediction: Prediction, slopes: Slopes, window: Window) -> Judgement:
    """`observed` is the route's `number`th report, and `prediction` was made for its request."""
    base, earlier_turn, size = prediction.base, prediction.earlier_turn, observed.prompt_tokens or 0
    conversation = earlier_turn.conversation if earlier_turn else number
    output_tokens = observed.output_tokens or 0
    report = replace(
        prediction.request, size=size, output_tokens=output_tokens, number=number, conversation=conversation
    )
    step = Step.between(base or Point(0.0, NO_SLOPES), report, observed.client or conversation)

    # The bound trusts the catalog's tokenizer until reports speak against it. A judgement must let them speak.
    stddev = hypot(max(prediction.stddev, NOISE_TOKENS), slopes.stddev(step.vector))
    miss = size - prediction.estimate - prediction.left_out
    z_score = miss / stddev
    verdict = _why_not_a_size(report, size - miss, step, slopes, window)
    if verdict is None:
        # Until two reports agree, or one agrees with the prior, nothing tells garbage from a hidden prompt.
        is_outlier = abs(z_score) > OUTLIER_STDDEVS and bool(base and base.is_confirmed) and not report.is_partial
        verdict = Verdict.UNREAD if report.unread else Verdict.OUTLIER if is_outlier else Verdict.ACCEPTED

    # An anchor absorbs a jump, so a conversation stays off by the sum of its misses, until it comes back.
    is_jump, carried = abs(z_score) > BOUND_STDDEVS, earlier_turn.excess if earlier_turn else 0.0
    is_off = abs(carried + miss) > BOUND_STDDEVS * noise_at(size) if carried else is_jump and base is not None
    excess = carried + miss if is_off or verdict is Verdict.TRUNCATED else 0.0
    is_confirmed = not is_jump or bool(earlier_turn and earlier_turn.is_confirmed)
    # What comes with other tools or settings is news about those, and not about the gateway.
    is_comparable = (
        base is None or earlier_turn is not None or (base.settings, base.tools) == (report.settings, report.tools)
    )
    return Judgement(
        replace(report, excess=excess, is_confirmed=is_confirmed, client=observed.client, is_jump=is_jump),
        observed.client,
        observed.at,
        verdict,
        z_score if base else 0.0,
        replace(step, weight=JUMP_WEIGHT) if excess else step,
        prediction.anchored,
        carried,
        starts_excess=bool(excess) and not carried and is_comparable,
    )


def _why_not_a_size(report: Point, estimate: float, step: Step, slopes: Slopes, window: Window) -> Verdict | None:
    # Tools and media can cost next to nothing on some gateways. Text cannot, unless the slopes have shown it.
    text = report.text * min(1.0, report.counted(slopes.values) / max(report.raw + report.reasoning, 1.0))
    if report.size < (1 - BOUND_STDDEVS * PRIOR_STDDEVS["content"]) * text - 1:
        return Verdict.TRUNCATED
    # Less evidence is enough where the server is known to cut prompts, or the size is as round as a window's.
    if window.truncates or report.size % 1024 == 0:
        is_short = report.size < min(text, estimate) - NOISE_TOKENS - USUAL_TEXT_ERROR * min(step.new, text)
        if is_short or report.size <= (window.max_input or 0) < min(estimate, report.counted(slopes.values)):
            return Verdict.TRUNCATED
    # The call succeeded, so what the gateway added to it cannot be more than the whole window.
    max_offset = min(window.max_input or MAX_OFFSET, MAX_OFFSET)
    max_error = BOUND_STDDEVS * hypot(Slopes().stddev(report.vector), report.hidden_stddev) + report.unread
    if report.offset(slopes.values) > max_offset + max_error and not report.is_partial:
        return Verdict.TOO_LARGE
    if report.has_server_tools and report.size > MAX_EXTRA_TOKENS + estimate / (1 - MAX_ERROR_SHARE):
        return Verdict.SERVER_TOOL
    return None
