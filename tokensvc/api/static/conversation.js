// One conversation: how full it is, what fills it, and what happened to its cache.

import { deleteConversation, getConversation, listConversations } from "./api.js";
import { confirmed } from "./confirm.js";
import { fill, html } from "./dom.js";
import { eventsCard } from "./events.js";
import { dollars, moment, NONE, percent, plural, whole } from "./format.js";
import {
  bar,
  card,
  conversationLink,
  conversationTitle,
  figures,
  heading,
  legend,
  linkTo,
  name,
  table,
} from "./parts.js";
import { focusedLink, focusLink, lastView } from "./place.js";
import { cachedShare, LAYERS, layerName, layersOf, SIDE_CALLS, sizeOf, turnPlots, unknownLayers } from "./turns.js";

const MAX_CHILDREN = 1000;
const layerCell = (layer) => (turn) => (unknownLayers(turn).includes(layer) ? "unknown" : whole(turn.breakdown[layer]));

const TURN_COLUMNS = [
  [
    "Turn",
    (turn) => [whole(turn.number), turn.side_call && html("small", null, ` ${SIDE_CALLS[turn.side_call] ?? ""}`)],
    "tight",
  ],
  ["When", (turn) => moment(turn.at), "tight"],
  ["Reported", (turn) => whole(turn.prompt_tokens), "number"],
  ["Predicted", (turn) => whole(turn.predicted), "number"],
  ...Object.entries(LAYERS).map(([layer, title]) => [title, layerCell(layer), "number"]),
  ["From the cache", (turn) => percent(cachedShare(turn), 0), "number"],
  ["Cost", (turn) => dollars(turn.cost_usd), "number"],
];
const CHILD_COLUMNS = [
  ["Conversation", ({ id }) => html("a", { href: conversationLink(id) }, name(id))],
  ["Started", (each) => moment(each.started_at), "tight"],
  ["Turns", (each) => whole(each.turn_count), "number"],
  ["Peak", (each) => whole(each.peak_tokens), "number"],
  ["Cost", (each) => dollars(each.cost_usd), "number"],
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
    const [conversation, { conversations: children }] = await Promise.all([
      getConversation(id),
      listConversations({ parent: id, limit: MAX_CHILDREN }),
    ]);
    const { turns, ...totals } = conversation;
    const seen = JSON.stringify([totals, children]);
    if (seen === shown) return conversation;
    shown = seen;
    const focused = focusedLink();
    const plots = [latest(turns), turnPlots(turns), eventsCard(turns)];
    fill(overview, facts(conversation), summary(conversation), plots, childrenCard(children));
    fill(turnTable, ...table("Turns", TURN_COLUMNS, turns.toReversed()).children);
    focusLink(focused);
    return conversation;
  }

  const title = conversationTitle(await refresh());
  const content = [
    html("a", { class: "back", href: lastView("#/conversations") }, "← Conversations"),
    heading(name(title)),
    overview,
    html("details", { class: "card" }, html("summary", null, "The turns as a table"), turnTable),
    deleteCard(id),
  ];
  return { title, content, refresh };
}

function facts(conversation) {
  const { id, model, gateway, parent, updated_at: at } = conversation;
  return html(
    "p",
    { class: "note" },
    html("a", { href: linkTo("route", conversation) }, name(model), " on ", name(gateway)),
    ` · last turn ${moment(at)}`,
    conversationTitle(conversation) !== id && [" · ", name(id)],
    parent && [" · started by ", html("a", { href: conversationLink(parent) }, name(parent))],
  );
}

function summary(conversation) {
  const { turns, turn_count: count, peak_tokens: peak, max_input_tokens: limit } = conversation;
  const { cost_usd: cost, wasted_usd: wasted, unpriced_turns: unpriced } = conversation;
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const counted = turns.filter((turn) => cachedShare(turn) != null);
  const cached = counted.length ? sum(counted.map((turn) => turn.cache_read_tokens)) / sum(counted.map(sizeOf)) : null;
  return figures([
    [
      "Fullest",
      peak && limit ? percent(peak / limit, 0) : NONE,
      limit == null ? `${whole(peak)} tokens; no limit is known` : `${whole(peak)} of ${whole(limit)} tokens`,
    ],
    [
      "Turns",
      whole(count),
      turns.length < count ? `the newest ${whole(turns.length)} are shown` : `since ${moment(conversation.started_at)}`,
    ],
    [
      "From the cache",
      percent(cached, 0),
      counted.length ? `of the prompts of ${plural(counted.length, "turn")}` : "not reported",
    ],
    [
      "Cache misses",
      counted.length ? whole(turns.filter((turn) => turn.miss).length) : NONE,
      turns.length < count && "in those turns",
    ],
    ["Lost", dollars(wasted), wasted != null && "to cache misses"],
    ["Cost", dollars(cost), unpriced ? `no price is known for ${plural(unpriced, "turn")}` : "at list price"],
  ]);
}

function latest(turns) {
  const turn = turns.findLast((each) => !each.side_call);
  if (!turn?.breakdown) return null;
  const [size, limit, layers] = [sizeOf(turn), turn.max_input_tokens, layersOf(turn)];
  const note = turn.partial
    ? "The log lacks some of what was sent, such as the tools. The gateway's count includes it."
    : turn.breakdown.overhead > size / 10 &&
      "Overhead is what the gateway counted beyond the request, such as a prompt of its own.";
  return card(
    "What fills it now",
    note,
    bar(layers, Math.max(size, limit ?? 0), limit != null && size > limit ? limit : null),
    legend([
      ...layers.map(([layer, tokens]) => [layer, `${layerName(layer, turn)} ${whole(tokens)}`]),
      ...unknownLayers(turn).map((layer) => [`${layer} aside`, `${LAYERS[layer]} unknown`]),
    ]),
  );
}

function childrenCard(children) {
  const title = "Subagents and forks";
  const note = "Their calls are not in the figures above.";
  return children.length > 0 && card(title, note, table(title, CHILD_COLUMNS, children.toReversed()));
}

function deleteCard(id) {
  const controls = confirmed({
    label: "Delete conversation",
    verb: "Delete",
    noun: "deletion",
    working: "Deleting…",
    subject: name(id),
    warning: "Its turns and stored edits are deleted. If it came from a log, importing that log brings the turns back.",
    act: (key) => deleteConversation(id, key),
    done: `The conversation ${id} was deleted.`,
    next: lastView("#/conversations"),
  });
  return card("Delete", "What its route has learned stays, and so do its subagents and forks.", controls);
}
