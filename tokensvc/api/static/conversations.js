// The list of conversations, newest first.

import { listConversations } from "./api.js";
import { html } from "./dom.js";
import { moment, NONE, percent, whole } from "./format.js";
import { listing } from "./listing.js";
import { bar, heading, name } from "./parts.js";

const number = (title, cell) => ({ title, cell, kind: "number" });

const COLUMNS = [
  { title: "Conversation", cell: conversationCell, kind: "subject" },
  number("Turns", (each) => whole(each.turn_count)),
  number("Tokens", (each) => whole(each.tokens)),
  number("Limit", (each) => whole(each.max_input_tokens)),
  { title: "Full", cell: fullCell, kind: "number share" },
  number("Cache drops", (each) => whole(each.cache_drops || null)),
  number("Last turn", (each) => moment(each.updated_at)),
];

export async function conversationsPage(parameters) {
  const load = async (query) => {
    const { conversations, total } = await listConversations(query);
    return { rows: conversations, total };
  };
  const { element, refresh } = await listing({
    path: "#/conversations",
    parameters,
    noun: "conversation",
    columns: COLUMNS,
    load,
  });
  const note = [
    "Reports that extend one another form a conversation. They come from ",
    html("code", null, "tokensvc run"),
    ", the editor extension, imported logs and feedback, and are kept for 30 days.",
  ];
  const content = [heading("Conversations"), html("p", { class: "note" }, note), element];
  return { title: "Conversations", content, refresh };
}

function conversationCell({ id, model, gateway }) {
  return [
    html("a", { href: `#/conversation?${new URLSearchParams({ id })}` }, name(id)),
    html("small", null, name(model), " on ", name(gateway)),
  ];
}

function fullCell({ tokens, max_input_tokens: limit }) {
  if (!tokens || !limit) return NONE;
  return [
    percent(tokens / limit, 0),
    bar([[tokens > limit ? "refusal" : "messages", tokens]], Math.max(tokens, limit)),
  ];
}
