// The list of conversations, newest first, with subagents and forks under the session that started them.

import { getCosts, listConversations } from "./api.js";
import { html } from "./dom.js";
import { dateOf, dollars, moment, NONE, percent, whole } from "./format.js";
import { listing } from "./listing.js";
import { bar, conversationLink, conversationTitle, heading, name } from "./parts.js";

const number = (title, cell) => ({ title, cell, kind: "number" });

const COLUMNS = [
  { title: "Conversation", cell: conversationCell, kind: "subject wide" },
  number("Turns", (each) => whole(each.turn_count)),
  number("Peak", (each) => whole(each.peak_tokens)),
  number("Limit", (each) => whole(each.max_input_tokens)),
  { title: "Fullest", cell: fullCell, kind: "number share" },
  number("Cache misses", (each) => whole(each.cache_misses || null)),
  number("Lost", (each) => dollars(each.wasted_usd || null)),
  number("Cost", (each) => dollars(each.cost_usd)),
  number("Last turn", (each) => moment(each.updated_at)),
];

export async function conversationsPage(parameters) {
  const { by_project: projects, by_agent: agents } = await getCosts({});
  const names = (costs) => costs.flatMap((each) => each.name ?? []).sort();
  const filters = [
    { key: "project", label: "Project", choices: names(projects) },
    { key: "agent", label: "Agent", choices: names(agents) },
    { key: "day", label: "Day", type: "date" },
    // A route's page links here with these.
    ...Object.entries({ model: "Model", gateway: "Gateway" })
      .filter(([key]) => parameters.get(key))
      .map(([key, label]) => ({ key, label, choices: [] })),
  ];
  const list = { path: "#/conversations", parameters, noun: "conversation", columns: COLUMNS, filters, load };
  const { element, refresh } = await listing(list);
  const note = [
    "They come from ",
    html("code", null, "tokensvc run"),
    ", ",
    html("code", null, "tokensvc import"),
    ", the editor extension and feedback, and are kept for 30 days.",
  ];
  const content = [heading("Conversations"), html("p", { class: "note" }, note), element];
  return { title: "Conversations", content, refresh };
}

async function load({ day, ...query }) {
  const span = day ? { since: dateOf(day), until: dateOf(day, 1) } : {};
  const { conversations, children, total } = await listConversations({ ...query, ...span, nested: true });
  const byParent = Map.groupBy(children, (each) => each.parent);
  const family = (each, depth) => [
    { ...each, depth },
    ...(byParent.get(each.id) ?? []).flatMap((child) => family(child, depth + 1)),
  ];
  return { rows: conversations.flatMap((each) => family(each, 0)), total };
}

function conversationCell(conversation) {
  const { id, model, gateway, project, agent, depth } = conversation;
  const title = depth ? `↳ Subagent or fork, ${moment(conversation.started_at)}` : conversationTitle(conversation);
  return html(
    "div",
    { style: { paddingLeft: `${Math.min(depth, 3)}em` } },
    html("a", { href: conversationLink(id) }, name(title)),
    html("small", null, name(model), " on ", name(gateway), Boolean(depth || project || agent) && [" · ", name(id)]),
  );
}

function fullCell({ peak_tokens: tokens, max_input_tokens: limit }) {
  if (!tokens || !limit) return NONE;
  return [
    percent(tokens / limit, 0),
    bar([[tokens > limit ? "refusal" : "messages", tokens]], Math.max(tokens, limit)),
  ];
}
