// One conversation: how full it is, what fills it, and what happened to its cache.

import { getConversation } from "./api.js";
import { fill, html } from "./dom.js";
import { dollars, moment, NONE, percent, plural, whole } from "./format.js";
import { bar, card, figures, heading, legend, linkTo, name, table } from "./parts.js";
import { focusedLink, focusLink } from "./place.js";
import { cachedShare, LAYERS, layersOf, sizeOf, turnPlots } from "./turns.js";

const TURN_COLUMNS = [
  ["Turn", (turn) => whole(turn.number), "number"],
  ["When", (turn) => moment(turn.at), "tight"],
  ["Reported", (turn) => whole(turn.prompt_tokens), "number"],
  ["Predicted", (turn) => whole(turn.predicted), "number"],
  ...Object.entries(LAYERS).map(([layer, title]) => [title, (turn) => whole(turn.breakdown?.[layer]), "number"]),
  ["From the cache", (turn) => percent(cachedShare(turn), 0), "number"],
];

export async function conversationPage(parameters) {
  const id = parameters.get("id");
  if (!id) throw Object.assign(new Error("the address names no conversation"), { status: 404 });
  // It is drawn anew, so the browser must hold the scroll position by what is below it.
  const overview = html("div", { style: { overflowAnchor: "none" } });
  // The table stays open, and where it was scrolled to, while turns arrive.
  const turnTable = table("Turns", TURN_COLUMNS, []);
  let shown;

  async function refresh() {
    const conversation = await getConversation(id);
    const { turn_count: count, updated_at: at, turns } = conversation;
    if (shown === `${count} ${at}`) return;
    shown = `${count} ${at}`;
    const focused = focusedLink();
    fill(overview, facts(conversation), summary(conversation), latest(conversation), turnPlots(turns), events(turns));
    fill(turnTable, ...table("Turns", TURN_COLUMNS, turns.toReversed()).children);
    focusLink(focused);
  }

  await refresh();
  const content = [
    html("a", { class: "back", href: "#/conversations" }, "← All conversations"),
    heading(name(id)),
    overview,
    html("details", { class: "card" }, html("summary", null, "The turns as a table"), turnTable),
  ];
  return { title: id, content, refresh };
}

function facts(conversation) {
  const { model, gateway, updated_at: at } = conversation;
  const route = html("a", { href: linkTo("route", conversation) }, name(model), " on ", name(gateway));
  return html("p", { class: "note" }, route, ` · last turn ${moment(at)}`);
}

function summary({ turns, turn_count: count, tokens, max_input_tokens: limit, cache_drops: drops }) {
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const counted = turns.filter((turn) => cachedShare(turn) != null);
  const cached = counted.length ? sum(counted.map((turn) => turn.cache_read_tokens)) / sum(counted.map(sizeOf)) : null;
  const costs = turns.flatMap(({ drop }) => drop?.reread_usd ?? []);
  const cost = `${costs.length < drops ? "at least" : "about"} ${dollars(sum(costs))} in re-reads`;
  return figures([
    [
      "Full",
      tokens && limit ? percent(tokens / limit, 0) : NONE,
      limit == null ? `${whole(tokens)} tokens; no limit is known` : `${whole(tokens)} of ${whole(limit)} tokens`,
    ],
    [
      "Turns",
      whole(count),
      turns.length < count ? `the newest ${whole(turns.length)} are shown` : `since ${moment(turns[0].at)}`,
    ],
    [
      "From the cache",
      percent(cached, 0),
      counted.length ? `of the prompts of ${plural(counted.length, "turn")}` : "not reported",
    ],
    ["Cache drops", counted.length ? whole(drops) : NONE, costs.length > 0 && cost],
  ]);
}

function latest({ turns }) {
  const turn = turns.at(-1);
  if (!turn.breakdown) return null;
  const [size, limit, layers] = [sizeOf(turn), turn.max_input_tokens, layersOf(turn)];
  const isOver = limit != null && size > limit;
  return card(
    "What fills it now",
    turn.breakdown.overhead > size / 10 &&
      "Overhead is what the gateway counted beyond the request: its own prompt, or tools and text that a log left out.",
    bar(layers, Math.max(size, limit ?? 0), isOver ? limit : null),
    legend(layers.map(([layer, tokens]) => [layer, `${LAYERS[layer]} ${whole(tokens)}`])),
  );
}

function events(turns) {
  const items = turns.flatMap((turn, index) => {
    const item = (kind, label, ...text) =>
      html(
        "li",
        null,
        html("span", { class: `badge ${kind}` }, label),
        html("span", null, html("b", null, `Turn ${whole(turn.number)}. `), text),
      );
    return [
      turn.drop && item("drop", "Cache drop", dropText(turn)),
      turn.shortened && !turn.fitted && item("shortened", "Summary or cut", shortenedText(turn, turns.slice(0, index))),
      turn.refused && item("refused", "Refused", refusedText(turn)),
      isNewlyFitted(turn, turns[index - 1]) && item("shortened", "Fitted", fittedText(turn.fitted)),
    ].filter(Boolean);
  });
  if (!items.length) return card("Events", "No summary, refusal or cache drop so far.");
  return card("Events", "Newest first.", html("ul", { class: "concerns" }, items.reverse()));
}

function dropText({ cache, drop }) {
  const fall = `Cache reads fell from ${whole(cache.previous)} to ${whole(cache.current)}. `;
  const reread = plural(drop.reread_tokens, "token");
  const cost =
    drop.reread_usd == null
      ? ` The gateway read ${reread} afresh, at a price that is not known.`
      : ` Reading ${reread} afresh cost about ${dollars(drop.reread_usd)} extra, at the list price of ${drop.priced_by}.`;
  return [fall, name(drop.evidence), drop.reread_tokens > 0 && cost];
}

function shortenedText(turn, earlier) {
  const before = earlier.findLast((each) => !each.refused);
  const sizes =
    before && sizeOf(before) && ` The prompt went from ${whole(sizeOf(before))} to ${whole(sizeOf(turn))} tokens.`;
  return ["The history was shortened.", sizes || null];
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
