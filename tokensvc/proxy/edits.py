"""Fit a proxied call into its route's window, by the `auto` plan.

Editing someone's prompt is right only where the other outcome is worse. So a conversation is first edited after a
refusal, or when it is over a limit that the gateway or the user gave. The catalog's figure or a guess is no reason.
"""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, cast

from msgspec import Struct

from tokensvc.calibration.limits import Limit
from tokensvc.calibration.observations import Listing
from tokensvc.calibration.snapshot import Snapshot
from tokensvc.checks.editor import CUT_NOTICE
from tokensvc.checks.history import History
from tokensvc.checks.results import ToolResult
from tokensvc.checks.summarize import DEFAULT_THRESHOLD
from tokensvc.conversations.grouping import last_session
from tokensvc.errors import StorageError
from tokensvc.formats import FORMATS, Format, Prompt, parse_request
from tokensvc.formats.digests import digest_of
from tokensvc.formats.reading import Json
from tokensvc.schemas.fields import MAX_TOKENS
from tokensvc.schemas.replies import Count, Fit, LimitSource
from tokensvc.service import checks
from tokensvc.service.counting import count_prompt
from tokensvc.service.store import Store
from tokensvc.service.subjects import Caller
from tokensvc.service.summaries import decode_summary
from tokensvc.storage.routes import RouteKey, newest_routes

_GIVEN = ("stated", "listed", "override")
# Agents reserve 32,000 tokens or more for each reply. In a small window that they share, the prompt needs the rest.
_MAX_OUTPUT_SHARE, _USUAL_OUTPUT_TOKENS = 0.25, 32_000
# Text of any kind has about four bytes to a token, and seldom under two. If a call is denser, its refusal is rescued.
# A server that cuts in silence gives no second chance, and no token is shorter than a byte.
_MIN_BYTES_PER_TOKEN, _MIN_BYTES_PER_TOKEN_IF_TRUNCATING = 2, 1


class CallToFit(Struct, frozen=True, kw_only=True):
    caller: Caller
    request: Json
    format: Format
    session: str | None
    asks_for_summary: Callable[[Prompt], bool]
    was_refused: bool


class Fitted(NamedTuple):
    request: Json
    fit: Fit


class Session(NamedTuple):
    """What an agent that is about to start will find."""

    max_input_tokens: int
    fixed_tokens: int


class Fitting:
    """`window` is the largest prompt that the user says the gateways take."""

    def __init__(self, store: Store, window: int | None) -> None:
        self._store, self._window = store, window
        # For the routes that are not in memory yet, so that their first call need not wait to learn that it fits.
        self._stored_limits: dict[RouteKey, Limit] = {}

    def read_stored_limits(self, gateway: str) -> None:
        with suppress(StorageError), self._store.database.read() as connection:
            for model, summary, snapshot in newest_routes(connection, gateway):
                if limit := _stored_limit(summary, snapshot, self._store.now()):
                    self._stored_limits[RouteKey(gateway, model)] = limit

    def note_listing(self, key: RouteKey, context_window: int | None, max_input_tokens: int | None, cuts: bool) -> None:
        listing = Listing(self._store.now(), context_window, max_input_tokens, cuts)
        self._store.routes.apply(key, listing)

    def next_session(self, gateway: str, agent: str, model: str | None, alias: str) -> Session | None:
        """None if no limit was given. With no `model`, for the agent's last one, if its id holds `alias`."""
        self.read_stored_limits(gateway)
        last = None
        with suppress(StorageError):
            last = last_session(
                self._store.database,
                gateway,
                agent,
                self._store.now(),
                lambda id: id == model if model else alias in id,
            )
        limit = self._stored_limits.get(RouteKey(gateway, model or (last.model if last else "")))
        limits = [self._window] if self._window else []
        if limit and limit.source in _GIVEN:
            limits.append(limit.max_input(min(_USUAL_OUTPUT_TOKENS, _max_output(limit) or 0)))
        parts = last and last.breakdown
        return Session(min(limits), parts.system + parts.tools + parts.overhead if parts else 0) if limits else None

    def may_be_too_long(self, caller: Caller, body_bytes: int, reserved_output: int, own_window: int | None) -> bool:
        """From memory alone, with no count."""
        limit, offset, truncates = self._stored_limits.get(caller.key), 0.0, own_window is not None
        if self._store.routes.holds(caller.key, None):
            route = self._store.routes.get(caller.key)
            if body_bytes > (route.state.limits.max_body_bytes(caller.client, self._store.now()) or body_bytes):
                return True
            limit = route.state.limit(route.profile, caller.client, self._store.now())
            offset, truncates = max(0.0, route.state.learner.offset()), truncates or route.state.limits.truncates
        limits = [self._window, own_window]
        limits.append(limit.max_input(reserved_output) if limit and limit.source != "catalog" else None)
        tokens = offset + body_bytes / (_MIN_BYTES_PER_TOKEN_IF_TRUNCATING if truncates else _MIN_BYTES_PER_TOKEN)
        return any(each is not None and tokens > each for each in limits)

    def fit(self, call: CallToFit) -> Fitted | None:
        """None if the call needs no edit, or no edit can help."""
        prompt, caller, now = parse_request(call.request, call.format), call.caller, self._store.now()
        if prompt.held_by or not (prompt.uses_tools or call.asks_for_summary(prompt)):
            return None
        route, conversation = self._store.routes.for_caller(caller), _edits_name(call, prompt)
        has_edits = checks.state_of(self._store, conversation).has_edits()
        has_overflowed = call.was_refused or has_edits
        own_window = route.profile.request_window(prompt.context_window)
        limit = self._binding(route.state.limit(route.profile, caller.client, now), own_window, has_overflowed)

        def count(request: Json) -> Count:
            return count_prompt(route, caller, parse_request(request, call.format), now)

        whole, request = count_prompt(route, caller, prompt, now), call.request
        reserved, lowered_to = prompt.reserved_output or 0, None
        if limit and (most := _max_output(limit)) and reserved > most and whole.tokens > limit.max_input(reserved):
            request, reserved, lowered_to = FORMATS[call.format].with_reserved_output(request, most), most, most
        limits = (self._window, own_window, limit.max_input(reserved) if limit else None)
        room = min(filter(None, limits), default=MAX_TOKENS)

        # A wide bound alone is no reason to cut where a refusal would come, and be rescued.
        is_cut_silently = own_window is not None or route.state.limits.truncates
        is_worth_a_cut = is_cut_silently or whole.estimate > DEFAULT_THRESHOLD * room

        shortened = removed = 0
        if not prompt.uses_tools:
            room = int(DEFAULT_THRESHOLD * min(room, whole.estimate)) if call.was_refused and not lowered_to else room
            history = History(request, call.format)
            cut = _with_last_text_cut(history, lambda cut: count(cut).tokens <= room)
            # A first refusal cannot tell a hidden prompt from another tokenizer. In the second case this still fits.
            if cut is None and call.was_refused and not lowered_to:
                cut = _with_last_text_cut(history, lambda cut: count(cut).raw * whole.estimate <= whole.raw * room)
            if cut:
                request, shortened = cut, 1
        elif has_overflowed or (whole.tokens > room and is_worth_a_cut):
            # The agent may be about to summarize by itself, so until a refusal only the limit itself is a trigger.
            threshold = DEFAULT_THRESHOLD if call.was_refused else 1.0
            fields: dict[str, Any] = {"request": request, "format": call.format, "threshold": threshold}
            fields |= {**caller.key._asdict(), "client": caller.client, "max_prompt_tokens": room}
            plan = checks.plan_context(self._store, conversation, fields)
            request, shortened = plan.request or request, len(plan.cleared)
            if removed := sum(end - start + 1 for start, end in plan.deleted):
                request = _with_cut_notice(History(request, call.format))
        if request == call.request:
            return None
        return Fitted(request, Fit(whole.estimate, count(request).estimate, shortened, removed, lowered_to))

    def _binding(self, limit: Limit | None, own_window: int | None, has_overflowed: bool) -> Limit | None:
        """The route's limit, if this call is to be held to it."""
        if limit is None or (limit.source not in _GIVEN and not has_overflowed):
            return None
        # The user knows better than the catalog. A server lists the window of its last call, which a call can change.
        is_replaced = self._window if limit.source == "catalog" else limit.source == "listed" and own_window
        return None if is_replaced else limit


def _stored_limit(summary: str | None, snapshot: bytes, now: int) -> Limit | None:
    """Read without loading the route, which would load its tokenizer."""
    override, limits = Snapshot.decode(snapshot).override, []
    if override.context_window or override.max_input_tokens:
        limits.append(Limit("override", override.context_window, override.max_input_tokens))
    if summary and (learned := decode_summary(summary).learned_limit) and now < learned.expires_at:
        limits.append(
            Limit(
                cast(LimitSource, learned.source),
                **{"window" if learned.includes_output else "input_cap": learned.tokens},
            )
        )
    return min(limits, key=Limit.max_input, default=None)


def _max_output(limit: Limit) -> int | None:
    return limit.window and int(_MAX_OUTPUT_SHARE * limit.window)


def _edits_name(call: CallToFit, prompt: Prompt) -> str:
    """Edits belong to one window, so to one route. An edit also holds only for the messages that it was made on."""
    opening = [[tool.name for tool in prompt.tools], [message.parts for message in prompt.messages[:1]]]
    return digest_of((*call.caller.key, call.caller.client, call.session or opening)).hex()


def _with_cut_notice(history: History) -> Json:
    """Inside a tool loop, a notice cannot be a message of its own. It then ends the user's first text."""
    texts = [
        (index, position, text)
        for index, wire in enumerate(history.wire)
        for position, text in enumerate(history.format.texts(wire))
        if text and (history.messages[index].role == "user" or text == CUT_NOTICE)
    ]
    wire = list(history.wire)
    if texts and all(text != CUT_NOTICE for *_, text in texts):
        index, position, text = texts[0]
        wire[index] = history.format.with_text(wire[index], position, f"{text}\n\n{CUT_NOTICE}")
    return history.body_with(wire)


def _with_last_text_cut(history: History, fits: Callable[[Json], bool]) -> Json | None:
    """Some agents write the whole history into one message. Its start has the task, and its end the instructions."""
    *earlier, last = history.wire
    texts = [text or "" for text in history.format.texts(last)]
    position = texts.index(max(texts, key=len))
    whole = ToolResult((len(earlier), None), texts[position], has_media=False)

    def keeping(percent: int) -> Json:
        text = whole.text if percent == 100 else whole.shortened(len(whole.text) * percent // 100)
        return history.body_with([*earlier, history.format.with_text(last, position, text)])

    percent = bisect_left(range(1, 101), True, key=lambda percent: not fits(keeping(percent)))
    return keeping(percent) if 0 < percent < 100 else None
