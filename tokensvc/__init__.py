"""Count a prompt's tokens before you send it, and learn each gateway's real count.

The public names are those listed here and in `tokensvc.client`. Other modules may change.
"""

from typing import TYPE_CHECKING

from tokensvc.errors import BusyError, InvalidInputError, NotFoundError, StorageError, TokensvcError
from tokensvc.schemas.replies import (
    BatchCount,
    Breakdown,
    CacheCheck,
    CacheDrop,
    CacheMiss,
    CacheNotice,
    CacheNotices,
    CalibrationDetail,
    CalibrationList,
    CalibrationSummary,
    Concern,
    ContextPlan,
    ConversationDetail,
    ConversationList,
    ConversationSummary,
    Cost,
    Costs,
    Count,
    Detail,
    Drift,
    ErrorReceipt,
    Fit,
    FitPoint,
    LearnedLimitInfo,
    MessageShare,
    ModelInfo,
    ObservationInfo,
    PrefixChange,
    Rollback,
    Sources,
    SummaryCheck,
    ToolShare,
    Turn,
    UsageReceipt,
)

if TYPE_CHECKING:
    from tokensvc.service import TokenService

__all__ = [
    "BatchCount",
    "Breakdown",
    "BusyError",
    "CacheCheck",
    "CacheDrop",
    "CacheMiss",
    "CacheNotice",
    "CacheNotices",
    "CalibrationDetail",
    "CalibrationList",
    "CalibrationSummary",
    "Concern",
    "ContextPlan",
    "ConversationDetail",
    "ConversationList",
    "ConversationSummary",
    "Cost",
    "Costs",
    "Count",
    "Detail",
    "Drift",
    "ErrorReceipt",
    "Fit",
    "FitPoint",
    "InvalidInputError",
    "LearnedLimitInfo",
    "MessageShare",
    "ModelInfo",
    "NotFoundError",
    "ObservationInfo",
    "PrefixChange",
    "Rollback",
    "Sources",
    "StorageError",
    "SummaryCheck",
    "TokenService",
    "TokensvcError",
    "ToolShare",
    "Turn",
    "UsageReceipt",
]


def __getattr__(name: str) -> object:
    # The command line's help and the HTTP client should not pay for importing the database layer.
    if name == "TokenService":
        from tokensvc.service import TokenService

        return TokenService
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
