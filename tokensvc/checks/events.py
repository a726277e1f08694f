"""Follow a Copilot SDK event stream and take one cache reading a turn."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from tokensvc.checks.cache import check_cache_drop
from tokensvc.checks.history import fingerprint
from tokensvc.formats.usage import read_cache_reads
from tokensvc.schemas.fields import Event
from tokensvc.schemas.replies import CacheNotice

_TURN_START, _TURN_END, _USAGE = "assistant.turn_start", "assistant.turn_end", "assistant.usage"
_SIDE_INITIATORS = ("sub-agent", "mcp-sampling")
_SIDE_INTERACTIONS = tuple(f"conversation-{kind}" for kind in ("subagent", "sampling", "background", "compaction"))
_REMEMBERED_IDS = 4096
_REMEMBERED_MODELS = 256


class Watch(Struct, frozen=True):
    """Where a conversation's stream stands. Models and event ids are kept as digests, oldest first."""

    awaits_reading: bool = False
    baselines: dict[bytes, int] = {}
    seen: tuple[bytes, ...] = ()


def observe_events(watch: Watch, events: Iterable[Event], threshold: int) -> tuple[Watch, list[CacheNotice]]:
    awaits_reading, baselines, seen = watch.awaits_reading, dict(watch.baselines), dict.fromkeys(watch.seen)
    notices = []
    for event in events:
        if event["type"] not in (_TURN_START, _TURN_END, _USAGE) or event.get("agentId") is not None:
            continue
        if event.get("id") not in (None, ""):
            if (digest := fingerprint(str(event["id"]))) in seen:
                continue
            seen[digest] = None
        data = event["data"] if isinstance(event.get("data"), Mapping) else {}
        if event["type"] != _USAGE:
            awaits_reading = event["type"] == _TURN_START
        elif awaits_reading and not _is_side_call(data):
            awaits_reading = False
            if (current := read_cache_reads(data)) is not None:
                model = name if isinstance(name := data.get("model"), str) and name else "unknown"
                notices.append(_notice(model, baselines.pop(fingerprint(model), None), current, threshold))
                baselines[fingerprint(model)] = current
    kept = dict(list(baselines.items())[-_REMEMBERED_MODELS:])
    return Watch(awaits_reading, kept, tuple(seen)[-_REMEMBERED_IDS:]), notices


def _is_side_call(data: Mapping[str, Any]) -> bool:
    """Such a call has a prompt of its own, so its cache reads say nothing about the conversation's."""
    is_marked = data.get("initiator") in _SIDE_INITIATORS or data.get("interactionType") in _SIDE_INTERACTIONS
    return is_marked or data.get("parentToolCallId") is not None


def _notice(model: str, previous: int | None, current: int, threshold: int) -> CacheNotice:
    check = check_cache_drop(previous, current, threshold)
    level: Literal["info", "warning"] = "warning" if check.drop else "info"
    return CacheNotice(**asdict(check), model=model, level=level, ephemeral=not check.drop)
