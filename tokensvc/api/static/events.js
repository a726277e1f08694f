// What happened in a conversation: its cache misses, summaries, refusals and the proxy's cuts.

import { html } from "./dom.js";
import { dollars, plural, whole } from "./format.js";
import { card, name } from "./parts.js";
import { sizeOf } from "./turns.js";

export function eventsCard(turns) {
  const steps = turns.filter((turn) => !turn.side_call);
  const items = steps.flatMap((turn, index) => {
    const item = (kind, label, ...text) =>
      html(
        "li",
        null,
        html("span", { class: `badge ${kind}` }, label),
        html("span", null, html("b", null, `Turn ${whole(turn.number)}. `), text),
      );
    const isShortened = turn.shortened && !turn.fitted;
    const shortening = turn.compacted ? "Compaction" : "Summary or cut";
    return [
      turn.miss && item("miss", "Cache miss", missText(turn.miss)),
      isShortened && item("shortened", shortening, shortenedText(turn, steps.slice(0, index))),
      turn.refused && item("refused", "Refused", refusedText(turn)),
      isNewlyFitted(turn, steps[index - 1]) && item("shortened", "Fitted", fittedText(turn.fitted)),
    ].filter(Boolean);
  });
  if (!items.length) return card("Events", "No summary, refusal or cache miss so far.");
  return card("Events", "Newest first.", html("ul", { class: "concerns" }, items.reverse()));
}

function missText({ evidence, tokens, wasted_usd: wasted, priced_by: provider }) {
  const reread = plural(tokens, "token");
  const cost =
    wasted == null
      ? ` The gateway read ${reread} afresh, at a price that is not known.`
      : ` Reading ${reread} afresh cost about ${dollars(wasted)} extra, at the list price of ${provider}.`;
  return [name(evidence), cost];
}

function shortenedText(turn, earlier) {
  const before = earlier.findLast((each) => !each.refused);
  const sizes =
    before && sizeOf(before) && ` The prompt went from ${whole(sizeOf(before))} to ${whole(sizeOf(turn))} tokens.`;
  return [turn.compacted ? "The agent summarized its history." : "The history was shortened.", sizes || null];
}

/** Later turns carry the same edits, which are no news. */
function isNewlyFitted({ fitted }, before) {
  const edits = ["shortened_messages", "removed_messages", "max_output_tokens"];
  return fitted && edits.some((edit) => fitted[edit] !== before?.fitted?.[edit]);
}

function fittedText({ tokens_before: before, tokens, max_output_tokens: output, ...edits }) {
  return [
    tokens < before && `The proxy cut the prompt from about ${whole(before)} to ${whole(tokens)} tokens. `,
    edits.shortened_messages > 0 && `It cleared or shortened ${plural(edits.shortened_messages, "message")}. `,
    edits.removed_messages > 0 && `It removed ${plural(edits.removed_messages, "older message")}. `,
    output != null && `The reply was limited to ${whole(output)} tokens.`,
  ];
}

function refusedText({ prompt_tokens: stated, predicted, max_input_tokens: limit }) {
  const size = stated
    ? ` The gateway counted ${whole(stated)} tokens.`
    : predicted && ` It had about ${whole(predicted)} tokens.`;
  return ["The request was too long.", size, limit != null && ` The limit is ${whole(limit)}.`];
}
