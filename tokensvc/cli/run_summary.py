"""What `tokensvc run` says of each route at the end: what happened, and what to do about it."""

from collections.abc import Iterator
from typing import NamedTuple

from tokensvc.agents.agent import ProxiedAgent
from tokensvc.cli.output import percent, plural
from tokensvc.proxy.totals import RouteTotals
from tokensvc.schemas.replies import ModelInfo

# Agents keep up to a third of a small window free. A summary below half of it comes from a wrong window.
_EARLY_SHARE = 0.5
# An agent that knows its window still stops this far below it, for its reserve and its newest step.
_MAX_KEPT_FREE = 50_000


class RouteSummary(NamedTuple):
    totals: RouteTotals
    route: ModelInfo
    stated_window: int | None  # by `--window`
    fits: bool
    agent: ProxiedAgent | None
    told_window: int | None

    def lines(self) -> Iterator[str]:
        totals = self.totals
        refusals = f", {totals.refusals:,} refused as too long" if totals.refusals else ""
        calls, drops = plural(totals.calls, "call"), plural(totals.cache_drops, "cache drop")
        yield f"tokensvc: {self.route.gateway}, {self.route.model}: {calls}{refusals}, {drops}"
        for part in (self._sizes, self._fitting, self._limit, self._summaries, self._tokenizer):
            yield from (f"  {line}" for line in part())

    @property
    def _given_limit(self) -> int | None:
        """By the gateway or the user."""
        is_given = self.route.sources.max_input_tokens in ("stated", "listed", "override")
        return min(filter(None, (self.stated_window, is_given and self.route.max_input_tokens)), default=None)

    def _sizes(self) -> Iterator[str]:
        totals = self.totals
        if not totals.reported:
            return
        # A refusal shows that the catalog's figure is not this gateway's.
        is_in_doubt = totals.refusals or self.route.sources.max_input_tokens == "guessed"
        limit = self._given_limit or (None if is_in_doubt else self.route.max_input_tokens)
        share = (
            f", {percent(totals.largest / limit, 0)} of the window's {limit:,}" if limit else "; the window is unknown"
        )
        yield f"The largest prompt had {totals.largest:,} tokens{share}."
        raw, learned = percent(totals.raw_miss / totals.reported), percent(totals.learned_miss / totals.reported)
        yield f"The uncorrected count was off by {raw}, and the learned one by {learned}."

    def _fitting(self) -> Iterator[str]:
        totals = self.totals
        if totals.rescued:
            yield f"Rescued {plural(totals.rescued, 'call')} that the gateway refused, by sending a shorter one."
        if totals.fits:
            largest = max(totals.fits, key=lambda fit: fit.tokens_before - fit.tokens)
            yield f"Fitted {plural(len(totals.fits), 'call')} into the window."
            edits = {
                f"cleared or shortened {plural(largest.shortened_messages, 'message')}, old tool output first": (
                    largest.shortened_messages
                ),
                f"removed {plural(largest.removed_messages, 'older message')}": largest.removed_messages,
            }
            if done := " and ".join(edit for edit, count in edits.items() if count):
                yield f"The largest cut, from about {largest.tokens_before:,} tokens to {largest.tokens:,}, {done}."
            if lowered := [fit.max_output_tokens for fit in totals.fits if fit.max_output_tokens]:
                yield f"Replies were limited to {min(lowered):,} tokens, as they share the window with the prompt."

    def _limit(self) -> Iterator[str]:
        size, limit, unanswered = self.totals.too_long, self._given_limit, self.totals.unanswered
        remedy = "It has no history to cut. Use fewer tools or MCP servers, shorter instructions, or a larger window."
        if size and limit and size > limit:
            yield f"A first prompt of about {size:,} tokens cannot fit the window's {limit:,}. {remedy}"
        elif size and not limit and unanswered:
            yield f"A first prompt of about {size:,} tokens cannot fit, and the gateway named no limit. {remedy}"
        elif unanswered:
            causes = "The call had no tools, too little could be cut, or the shorter one failed too."
            cause = causes if self.fits else "Leave out --no-fit to rescue it."
            yield f"The agent was refused {plural(unanswered, 'time')}. {cause}"
        if self.route.sources.max_input_tokens == "guessed" and not self.stated_window:
            yield (
                f"The gateway's refusals give no numbers, so its limit is a guess: about "
                f"{self.route.max_input_tokens:,} tokens. If you know the real one, pass it as --window."
            )

    def _summaries(self) -> Iterator[str]:
        if self.agent is None:
            return
        if self.told_window and self.told_window == self._given_limit:
            yield f"{self.agent.title} was told that its window is {self.told_window:,} tokens."
        takes, summarized_at = self._given_limit or self.totals.largest, max(self.totals.summarized_at, default=0)
        is_as_told = self.told_window == takes and takes - summarized_at <= _MAX_KEPT_FREE
        if 0 < summarized_at < _EARLY_SHARE * takes and not is_as_told:
            yield (
                f"{self.agent.title} summarized its history at {summarized_at:,} tokens, though the gateway takes "
                f"{takes:,}. Unless you asked it to, {self.agent.setting_for(self.route.model, takes)}."
            )

    def _tokenizer(self) -> Iterator[str]:
        if self.route.tokenizer_to_fetch:
            yield "The model's own tokenizer is missing. For closer counts, run `tokensvc tokenizers fetch`."
