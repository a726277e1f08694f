"""What a route makes of a report. Everything else that depends on it, messages included, follows from the verdict."""

from enum import Enum

from tokensvc.calibration.learner import Prediction
from tokensvc.calibration.point import Point

# No tokenizer is this much thriftier than its stand-in, and no gateway hides this much.
_LEAST_SHARE, _LEAST_SHARE_IF_TRUNCATING = 0.55, 0.8
_MOST_FACTOR, _MOST_HIDDEN_TOKENS = 4.0, 100_000
_MOST_TOOL_PROMPT, _TOOL_READING_SHARE = 5000, 0.3
_OUTLIER_SHARE = 0.25


class Verdict(Enum):
    """The value is the reason that the caller is given."""

    BELIEVED = None
    # These are the size of their request, so they anchor its conversation.
    UNREAD = "the request holds content that was not read, so its size counts for its own conversation alone"
    OUTLIER = (
        "the reported size is far from what this route has been reporting; it counts for its own conversation, "
        "and for the route if later reports agree"
    )
    OUTVOTED = "this client's reports disagree with the other clients'; they count for its own conversations alone"
    # These are not, and teach nothing.
    UNUSABLE = "the report holds no size of the request"
    OTHER_PROFILE = "the request was measured with a tokenizer or family that the route no longer uses"
    TRUNCATED = "the reported size is far below the request's own text, so the gateway seems to have cut it short"
    TOO_LARGE = "the reported size is too far above the request to be its size; it may be a sum over several calls"
    SERVER_TOOL = "the reported size seems to include what one of the provider's own tools read during the call"


def why_not_a_size(report: Point, prediction: Prediction, may_be_truncated: bool) -> Verdict | None:
    # Tools and media can cost next to nothing on some gateways. Text cannot.
    if report.size < (_LEAST_SHARE_IF_TRUNCATING if may_be_truncated else _LEAST_SHARE) * report.text - 10:
        return Verdict.TRUNCATED
    most = _MOST_FACTOR * (report.raw + 3 * report.doubt) + _MOST_HIDDEN_TOKENS + prediction.margin
    if report.size > most and not report.is_partial:
        return Verdict.TOO_LARGE
    if report.has_server_tools and report.size > _MOST_TOOL_PROMPT + (1 + _TOOL_READING_SHARE) * prediction.estimate:
        return Verdict.SERVER_TOOL
    return None


def judge_size(report: Point, of_route: Prediction, is_outvoted: bool) -> Verdict:
    """`of_route` is what the route, having learned from it, gives such a request from a stranger."""
    if report.unread:
        return Verdict.UNREAD
    if is_outvoted:
        return Verdict.OUTVOTED
    is_near = abs(report.size - of_route.estimate) <= _OUTLIER_SHARE * report.raw + 600 + 3 * report.doubt
    return Verdict.BELIEVED if is_near or report.is_partial else Verdict.OUTLIER
