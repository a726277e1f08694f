"""A route's limit, and what refusals have shown about it. None of that may stick: a client that obeys a wrong
limit never sends the prompt that would disprove it."""

from collections.abc import Iterator
from functools import cached_property, reduce
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.calibration.constants import GUESSED_SHARE, HOUR, MAX_ERROR_SHARE, MAX_KEPT, MIN_GUESSED_FROM, WEEK
from tokensvc.calibration.observations import BodyCap, Listing, Overflow, Override
from tokensvc.calibration.sample import Sample
from tokensvc.catalog import Profile
from tokensvc.schemas.replies import LimitSource


class Limit(Struct, frozen=True):
    source: LimitSource
    window: int | None = None  # shared by input and reserved output
    input_cap: int | None = None

    def max_input(self, reserved_output: int = 0) -> int:
        if self.window is None:
            return self.input_cap or 0
        return max(0, min(self.window - reserved_output, self.input_cap or self.window))

    def capped_by(self, other: "Limit") -> "Limit":
        tighter = min(self, other, key=Limit.max_input)
        return Limit(tighter.source, _least(self.window, other.window), _least(self.input_cap, other.input_cap))


class Bracket(Struct, frozen=True):
    """Where a limit lies that no error states."""

    passed: int
    refused: int
    has_passed_since: bool = False  # a call has succeeded since the last refusal, so that was no outage

    @property
    def is_narrow(self) -> bool:
        return _is_near(self.passed, self.refused)

    @property
    def guess(self) -> int:
        """Only the lower size is sure to pass. Where that gives up too much, the middle is tried."""
        return self.passed if self.is_narrow else (self.passed + self.refused) // 2


class LearnedLimit(Struct, frozen=True):
    limit: Limit
    at: int
    expires_at: int
    client: str | None = None  # that reported it; the first release did not say
    binds_route: bool = True
    bracket: Bracket | None = None  # of a guess


class Refusal(Struct, frozen=True):
    at: int
    head: int
    messages: int | None  # None when only the request's size is known
    raw: float
    reserved_output: int
    estimate: float
    least_size: int | None
    expires_at: int
    is_general: bool  # `least_size` also holds for other requests that are as large
    client: str | None = None
    binds_route: bool = True

    def is_extended_by(self, sample: Sample, raw: float) -> bool:
        if self.messages is None:
            return round(raw) == round(self.raw)
        if sample.head != self.head:
            return False
        return any(prefix.digest == self.messages for prefix in sample.prefixes or (sample.messages,))


Learned = TypeVar("Learned", LearnedLimit, Refusal)


class Success(Struct, frozen=True, array_like=True):
    at: int
    size: int
    client: str = ""


class Limits(Struct, frozen=True, dict=True):
    """A refusal binds the client that reported it. It binds the route unless another's success speaks against it."""

    learned: tuple[LearnedLimit, ...] = ()  # for each client, a stated limit and a guess at most
    refusals: tuple[Refusal, ...] = ()
    # Of the last hour, each larger than all that its client sent after it.
    successes: tuple[Success, ...] = ()
    listed: LearnedLimit | None = None  # kept once it is disproved, so that the same listing is not believed again
    truncates: bool = False
    body_caps: tuple[BodyCap, ...] = ()  # each client's newest

    @cached_property
    def refused_prefixes(self) -> frozenset[int | None]:
        return frozenset(refusal.messages for refusal in self.refusals)

    def binding(self, client: str | None, now: int) -> list[LearnedLimit]:
        return [each for each in (*self.learned, self.listed) if each and _binds(each, client, now)]

    def in_force(self, override: Override, profile: Profile, editor: int | None, client: str, now: int) -> Limit | None:
        """What errors and listings have shown replaces the catalog's limit. An override is a ceiling."""
        limits = [each.limit for each in self.binding(client, now)]
        if override.context_window or override.max_input_tokens:
            limits.append(_configured("override", override.context_window, override.max_input_tokens, profile))
        if limits:
            return reduce(Limit.capped_by, limits)
        if profile.context_window or profile.max_input_tokens:
            return _configured("catalog", profile.context_window, profile.max_input_tokens, profile)
        return Limit("editor", input_cap=editor) if editor else None

    def without_guesses(self) -> "Limits":
        if not self.learned:
            return self
        return replace(self, learned=tuple(each for each in self.learned if each.limit.source != "guessed"))

    def max_body_bytes(self, client: str, now: int) -> int | None:
        return next((cap.max_bytes for cap in self.body_caps if cap.client == client and now < cap.at + HOUR), None)

    def after_body_cap(self, cap: BodyCap) -> "Limits":
        others = (each for each in self.body_caps if each.client != cap.client)
        return replace(self, body_caps=(*others, cap)[-MAX_KEPT:])

    def largest_success(self, now: int, client: str | None = None) -> int:
        recent = (each for each in self.successes if now < each.at + HOUR and client in (None, each.client))
        return max((success.size for success in recent), default=0)

    def refusal_of(self, sample: Sample, raw: float, estimate: float, client: str, now: int) -> Refusal | None:
        """The newest refusal that tells against this request."""
        for refusal in reversed(self.refusals):
            if _binds(refusal, client, now) and sample.reserved_output >= refusal.reserved_output:
                is_as_large = refusal.is_general and raw >= refusal.raw - 0.5 and estimate > self.largest_success(now)
                if is_as_large or refusal.is_extended_by(sample, raw):
                    return refusal
        return None

    def after_success(self, success: Success, raw: float, reserved_output: int, sent_at: int) -> "Limits":
        """What it disproves ends for the route and for its client. One that left before a refusal disproves nothing."""

        def is_disproved(each: LearnedLimit | Refusal) -> bool:
            if isinstance(each, LearnedLimit):
                if each.bracket:
                    return success.size >= each.bracket.refused
                return success.size > each.limit.max_input(reserved_output)
            missing_output = max(0, each.reserved_output - reserved_output)
            refused_size = max(each.estimate, each.least_size or 0)
            return raw - missing_output >= each.raw - 0.5 or success.size - missing_output >= refused_size

        def surviving(learned: tuple[Learned, ...]) -> Iterator[Learned]:
            for each in learned:
                if sent_at < each.at or not is_disproved(each):
                    yield each
                elif each.client not in (None, success.client):
                    yield replace(each, binds_route=False)

        recent = (each for each in self.successes if success.at < each.at + HOUR)
        successes = [
            each for each in recent if each.size > success.size or each.at > success.at or each.client != success.client
        ]
        largest = sorted([*successes, success], key=lambda each: -each.size)[:MAX_KEPT]
        # A listing may only repeat a price table. Some servers also let the reply's reserve reach past their window.
        listed = self.listed
        if listed and sent_at >= listed.at and success.size > listed.limit.max_input():
            listed = replace(listed, binds_route=False)
        learned = tuple(_narrowed(each, success) if sent_at >= each.at else each for each in surviving(self.learned))
        refusals = tuple(surviving(self.refusals))
        return replace(self, learned=learned, refusals=refusals, successes=tuple(largest), listed=listed)

    def after_listing(self, listing: Listing) -> "Limits":
        """A changed listing means that the server was set up anew, so what it refused before no longer holds."""
        limit = Limit("listed", listing.context_window, listing.max_input_tokens)
        listed = LearnedLimit(limit, listing.at, listing.at + WEEK, client=None)
        if self.listed and self.listed.limit != limit:
            return Limits(listed=listed, truncates=listing.truncates)
        listed = replace(self.listed, expires_at=listed.expires_at) if self.listed else listed
        return replace(self, listed=listed, truncates=listing.truncates)

    def after_overflow(self, overflow: Overflow, known: Limit | None, raw: float, estimate: float) -> "Limits":
        """`known` is no guess. `raw` and `estimate` are the refused request's, and 0 when it was not sent along."""
        at, sample, client = overflow.at, overflow.sample, overflow.client
        # A log can bring a refusal long after the route has had newer ones.
        if any(each.at > at + HOUR for earlier in (self.learned, self.refusals) for each in earlier):
            return self
        reserved = sample.reserved_output if sample else 0
        output = reserved if overflow.output_tokens is None else overflow.output_tokens
        learned, least_size, lasts = None, overflow.input_tokens, WEEK
        size = least_size or estimate
        if overflow.limit:
            limit = Limit("stated", **{"window" if overflow.limit_includes_output else "input_cap": overflow.limit})
            learned = LearnedLimit(limit, at, at + lasts, client)
            least_size = least_size or limit.max_input(output) + 1
        elif size:
            room, lasts = known.max_input(output) if known else None, HOUR
            if room is not None and not least_size and _is_near(size, room):
                least_size = room + 1
            elif (room is None or size <= room) and size >= MIN_GUESSED_FROM:
                is_miscounted = not least_size and self._looks_miscounted(size, client, at)
                learned = None if is_miscounted else self._guess(round(size), client, at)
        binds_route = self.largest_success(at) <= (learned.limit.max_input() if learned else least_size or size)
        limits = self._with_limit(replace(learned, binds_route=binds_route)) if learned else self
        if sample is None:
            return limits

        # A bound of over twice the estimate says more about the one request than about the route.
        is_general = least_size is not None and estimate < least_size <= 2 * estimate
        messages = None if sample.raw is not None else sample.messages.digest
        refusal = Refusal(
            at, sample.head, messages, raw, reserved, estimate, least_size, at + lasts, is_general, client, binds_route
        )
        return replace(limits, refusals=(*self.refusals, refusal)[-MAX_KEPT:])

    def _looks_miscounted(self, estimate: float, client: str, at: int) -> bool:
        """A little below a size that has passed, one refusal is likelier a low estimate than a lower limit."""
        guesses = (each.bracket for each in self.binding(client, at) if each.bracket and each.client == client)
        passed = max((bracket.passed for bracket in guesses), default=0)
        is_first = not any(each.client == client and each.estimate < passed for each in self.refusals)
        return is_first and estimate < passed and _is_near(estimate, passed)

    def _guess(self, refused: int, client: str, at: int) -> LearnedLimit:
        """A first guess lasts an hour. Each refusal that bears it out makes it last a day, and then a week."""
        earlier = next((each for each in self.learned if each.bracket and each.client == client), None)
        earlier = earlier if earlier and at < earlier.expires_at + WEEK else None
        known = earlier.bracket if earlier and earlier.bracket else Bracket(0, refused)
        refused = min(refused, known.refused)
        successes = (each.size for each in self.successes if each.client == client and at < each.at + HOUR)
        bracket = Bracket(max((size for size in (known.passed, *successes) if size < refused), default=0), refused)

        guess, lasts = bracket.passed if bracket.is_narrow else int(GUESSED_SHARE * refused), HOUR
        if earlier:
            tried, lasts = earlier.limit.max_input(), earlier.expires_at - earlier.at
            guess = bracket.guess if refused <= tried else min(guess, tried)
            # Retries during an outage say no more than the first refusal did.
            if known.has_passed_since or at >= earlier.expires_at:
                lasts = min(24 * lasts, WEEK)
        return LearnedLimit(Limit("guessed", input_cap=guess), at, at + lasts, client, bracket=bracket)

    def _with_limit(self, new: LearnedLimit) -> "Limits":
        """Two clients confirm the higher of their limits. A stated limit outlasts a guess below it."""
        learned = []
        for each in self.learned:
            is_anothers = each.client not in (None, new.client)
            if new.at >= each.expires_at:
                # A guess that has ended is remembered, so that the next refusal can bear it out.
                if is_anothers and each.bracket and new.at < each.expires_at + WEEK:
                    learned.append(each)
            elif is_anothers:
                if each.limit.max_input() <= new.limit.max_input():
                    new = replace(new, binds_route=True)
                learned.append(
                    replace(each, binds_route=True) if new.limit.max_input() < each.limit.max_input() else each
                )
            elif (each.limit.source, new.limit.source) == ("stated", "guessed"):
                learned.append(each)
        return replace(self, learned=(*learned, new)[-MAX_KEPT:])


def _narrowed(learned: LearnedLimit, success: Success) -> LearnedLimit:
    """A success below the refused size can only raise a guess."""
    if learned.bracket is None or success.size >= learned.bracket.refused:
        return learned
    bracket = Bracket(max(learned.bracket.passed, success.size), learned.bracket.refused, has_passed_since=True)
    guess = max(learned.limit.max_input(), bracket.guess)
    return replace(learned, limit=Limit("guessed", input_cap=guess), bracket=bracket)


def _is_near(size: float, limit: int) -> bool:
    return size >= (1 - MAX_ERROR_SHARE) * limit


def _binds(learned: LearnedLimit | Refusal, client: str | None, now: int) -> bool:
    return now < learned.expires_at and (learned.binds_route or (client is not None and learned.client == client))


def _least(*sizes: int | None) -> int | None:
    return min(filter(None, sizes), default=None)


def _configured(source: LimitSource, window: int | None, input_cap: int | None, profile: Profile) -> Limit:
    if profile.shares_window:
        return Limit(source, window, input_cap)
    return Limit(source, input_cap=_least(window, input_cap))
