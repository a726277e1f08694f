"""A route's limit, and what refusals have shown about it. None of that may stick: a client that obeys a wrong
limit never sends the prompt that would disprove it."""

from functools import cached_property

from msgspec import Struct, structs

from tokensvc.calibration.observations import Overflow, Override
from tokensvc.calibration.sample import Sample
from tokensvc.catalog import Profile
from tokensvc.schemas.replies import LimitSource

HOUR = 3_600_000
WEEK = 7 * 24 * HOUR
_MOST_REFUSALS = 32
_NEAR_THE_LIMIT = 0.8
_GUESSED_SHARE = 0.95
# A bound that is further above the estimate than this says more about the one request than about the route.
_BELIEVABLE_RATIO = 2.0


class Limit(Struct, frozen=True):
    source: LimitSource
    window: int | None = None  # shared by input and reserved output
    input_cap: int | None = None

    def max_input(self, reserved_output: int = 0) -> int:
        if self.window is None:
            return self.input_cap or 0
        return max(0, min(self.window - reserved_output, self.input_cap or self.window))


class LearnedLimit(Struct, frozen=True):
    limit: Limit
    at: int
    expires_at: int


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

    def is_extended_by(self, sample: Sample, raw: float) -> bool:
        if self.messages is None:
            return round(raw) == round(self.raw)
        if sample.head != self.head:
            return False
        return any(prefix.digest == self.messages for prefix in sample.prefixes or (sample.messages,))


class Success(Struct, frozen=True, array_like=True):
    at: int
    size: int


class Limits(Struct, frozen=True, dict=True):
    # Newest last: a stated limit, a guess, or a stated limit that will outlast the guess above it.
    learned: tuple[LearnedLimit, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    # Of the last hour, each larger than all that came after it.
    successes: tuple[Success, ...] = ()

    @cached_property
    def refused_prefixes(self) -> frozenset[int | None]:
        return frozenset(refusal.messages for refusal in self.refusals)

    def learned_at(self, now: int) -> LearnedLimit | None:
        return next((each for each in reversed(self.learned) if now < each.expires_at), None)

    def in_force(self, override: Override, profile: Profile, editor_limit: int | None, now: int) -> Limit | None:
        # An override ends what was learned before it, so a living learned limit is the newer one.
        if self.learned and (learned := self.learned_at(now)):
            return learned.limit
        if override.context_window or override.max_input_tokens:
            return _configured("override", override.context_window, override.max_input_tokens, profile)
        if profile.context_window or profile.max_input_tokens:
            return _configured("catalog", profile.context_window, profile.max_input_tokens, profile)
        return Limit("editor", input_cap=editor_limit) if editor_limit else None

    def largest_success(self, now: int) -> int:
        return max((success.size for success in self.successes if now < success.at + HOUR), default=0)

    def refusal_of(self, sample: Sample, raw: float, estimate: float, now: int) -> Refusal | None:
        """The newest refusal that tells against this request."""
        for refusal in reversed(self.refusals):
            if now < refusal.expires_at and sample.reserved_output >= refusal.reserved_output:
                is_as_large = refusal.is_general and raw >= refusal.raw - 0.5 and estimate > self.largest_success(now)
                if is_as_large or refusal.is_extended_by(sample, raw):
                    return refusal
        return None

    def after_success(self, size: int, raw: float, reserved_output: int, at: int, sent_at: int) -> "Limits":
        """A request that left before a refusal does not disprove it."""
        learned = tuple(
            each for each in self.learned if sent_at < each.at or size <= each.limit.max_input(reserved_output)
        )

        def is_disproved(refusal: Refusal) -> bool:
            missing_output = max(0, refusal.reserved_output - reserved_output)
            refused_size = max(refusal.estimate, refusal.least_size or 0)
            is_as_large = raw - missing_output >= refusal.raw - 0.5 or size - missing_output >= refused_size
            return sent_at >= refusal.at and is_as_large

        refusals = tuple(refusal for refusal in self.refusals if not is_disproved(refusal))
        larger = [success for success in self.successes if success.size > size and at < success.at + HOUR]
        return Limits(learned, refusals, (*larger[:15], Success(at, size)))

    def after_overflow(self, overflow: Overflow, known: Limit | None, raw: float, estimate: float) -> "Limits":
        """`raw` and `estimate` are the refused request's, and 0 when it was not sent along."""
        at, sample = overflow.at, overflow.sample
        reserved = sample.reserved_output if sample else 0
        output = reserved if overflow.output_tokens is None else overflow.output_tokens
        learned, least_size, lasts = self.learned, overflow.input_tokens, WEEK
        size = least_size or estimate
        if overflow.limit:
            known = Limit("stated", **{"window" if overflow.limit_includes_output else "input_cap": overflow.limit})
            learned = (LearnedLimit(known, at, at + WEEK),)
            least_size = least_size or known.max_input(output) + 1
        elif size:
            room = known.max_input(output) if known else None
            lasts = HOUR
            # Our own guess is no evidence of a request's size.
            is_firm = known is not None and known.source != "guessed" and not least_size
            if room is not None and is_firm and size >= _NEAR_THE_LIMIT * room:
                least_size = room + 1
            elif room is None or size <= room:
                guess = max(int(_GUESSED_SHARE * size), self.largest_success(at), 1)
                guessed = LearnedLimit(Limit("guessed", input_cap=min(guess, room or guess)), at, at + HOUR)
                learned = (*(each for each in learned if each.limit.source == "stated"), guessed)
        if sample is None:
            return structs.replace(self, learned=learned)

        is_general = least_size is not None and estimate < least_size <= _BELIEVABLE_RATIO * estimate
        messages = None if sample.raw is not None else sample.messages.digest
        refusal = Refusal(at, sample.head, messages, raw, reserved, estimate, least_size, at + lasts, is_general)
        return structs.replace(self, learned=learned, refusals=(*self.refusals, refusal)[-_MOST_REFUSALS:])


def _configured(source: LimitSource, window: int | None, input_cap: int | None, profile: Profile) -> Limit:
    if profile.shares_window:
        return Limit(source, window, input_cap)
    return Limit(source, input_cap=min(size for size in (window, input_cap) if size))
