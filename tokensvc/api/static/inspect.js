// Paste a request, and see what fills the window.

import { count, listRoutes } from "./api.js";
import { fill, html } from "./dom.js";
import { NONE, percent, whole } from "./format.js";
import { bar, card, field, figures, heading, legend, name, table } from "./parts.js";
import { excerpt, fieldsOf, messagesOf } from "./pasted.js";

const SECTIONS = { system: "System text", tools: "Tools", messages: "Messages", media: "Media", overhead: "Overhead" };
const BASES = {
  exact: "tokenizer and markup are known",
  prior: "from the model's family",
  learned: "from this route's reports",
  anchored: "from a reported prompt",
  overflow: "after a refusal",
};
const SUGGESTED_ROUTES = 200;

// Kept in memory only, so that a look at another page does not lose them.
const largestFirst = html("input", { type: "checkbox" });
const request = html("textarea", {
  rows: 16,
  required: true,
  spellcheck: "false",
  placeholder: '{"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}',
});

export async function inspectPage(parameters) {
  const { calibrations: routes } = await listRoutes({ sort: "samples", descending: true, limit: SUGGESTED_ROUTES });
  const choice = (key, placeholder) => {
    const known = [...new Set(routes.map((route) => route[key]))].sort();
    const input = html("input", { list: `${key}s`, placeholder, value: parameters.get(key), spellcheck: "false" });
    return [
      input,
      html(
        "datalist",
        { id: `${key}s` },
        known.map((value) => html("option", { value })),
      ),
    ];
  };
  const [model, models] = choice("model", "The request's");
  const [gateway, gateways] = choice("gateway", "default");
  const result = html(
    "div",
    { class: "result" },
    html("p", { class: "placeholder" }, "What fills the window will show here."),
  );
  const asText = html("input", { type: "checkbox" });
  const status = html("span", { class: "note", role: "status" });
  let latest = 0;

  async function onsubmit(event) {
    event.preventDefault();
    const turn = ++latest;
    fill(status, "Counting…");
    let content, said;
    try {
      const { isText, ...fields } = fieldsOf(request.value, asText.checked);
      const warnings = [choose(fields, "model", model), choose(fields, "gateway", gateway)].filter(Boolean);
      const reply = await count({ ...fields, detail: true });
      reply.warnings.unshift(...warnings);
      [content, said] = [breakdown(reply, fields, isText), `${whole(reply.tokens)} tokens`];
    } catch (error) {
      const isUnnamed = error.message.includes("model: is required");
      const problem = isUnnamed ? "Enter a model, as the request names none" : error.message;
      content = html("p", { class: "problem", role: "alert" }, problem);
    }
    if (turn !== latest) return;
    fill(result, content);
    fill(status, said);
    // On a narrow screen, the result is below the form.
    result.firstElementChild.scrollIntoView({ block: "nearest" });
  }

  const form = html(
    "form",
    { class: "card", onsubmit },
    field("Request", request),
    html("div", { class: "inline" }, field("Model", model), field("Gateway", gateway), models, gateways),
    html(
      "div",
      { class: "toolbar" },
      html("button", { class: "primary" }, "Count"),
      html("label", null, asText, " Plain text"),
      status,
    ),
  );
  const note = "Paste a request in any format, a list of messages, or plain text. It is counted, and never stored.";
  const content = [
    heading("Inspect a request"),
    html("p", { class: "note" }, note),
    html("div", { class: "pair inspect" }, form, result),
  ];
  return { title: "Inspect a request", content };
}

const idOf = (model) => model?.id ?? model;

/** What was typed wins over the request's own, which wins over what the address filled in. Gives a warning if they differ. */
function choose(fields, key, input) {
  const [entered, own] = [input.value.trim(), idOf(fields[key])];
  if (!entered || entered === own) return null;
  if (own && input.value === input.defaultValue) {
    return `The request names the ${key} ${own}, so it was counted for that one, and not for ${entered}.`;
  }
  fields[key] = entered;
  return own && `The request names the ${key} ${own}, but it was counted for ${entered}, as you entered.`;
}

function breakdown(reply, fields, isText) {
  const { tokens, estimate, max_input_tokens: limit, fits } = reply;
  const sections = Object.entries(reply.breakdown).filter(([, size]) => size > 0);
  const room =
    limit == null
      ? "no limit is known"
      : fits
        ? `fits, with ${whole(limit - tokens)} to spare`
        : `${whole(tokens - limit)} over`;
  const route = fields.model ? [" for ", name(idOf(fields.model)), " on ", name(fields.gateway ?? "default")] : [];
  return [
    figures([
      ["Budget", whole(tokens), "an upper bound"],
      ["Estimate", whole(estimate), BASES[reply.basis]],
      ["Limit", whole(limit), html("span", { class: fits === false ? "over" : null }, room)],
    ]),
    card(
      limit ? `${percent(tokens / limit)} of the window` : "What the request holds",
      [isText ? "Counted as one message of plain text" : "Counted", route, ", with ", name(reply.tokenizer), "."],
      bar([...sections, ["margin", tokens - estimate]], Math.max(tokens, limit ?? 0), fits === false ? limit : null),
      legend([
        ...sections.map(([section]) => [section, SECTIONS[section]]),
        ["margin", "Margin"],
        ...(fits === false ? [["limit", "Limit"]] : []),
      ]),
      reply.warnings.map((warning) => html("p", { class: "warning" }, warning)),
      partsTable(sectionsOf(reply, fields.request), estimate, limit),
    ),
  ];
}

/** The sections add up to the estimate, and each one's parts to the section. A message's size holds its media. */
function sectionsOf({ estimate, breakdown: { system, messages, media }, detail }, request) {
  const listed = messagesOf(request, (detail?.messages.at(-1)?.index ?? -1) + 1);
  const sum = (parts) => parts.reduce((total, { tokens }) => total + tokens, 0);
  const section = (section, tokens, parts = [], note = null) => ({
    section,
    tokens,
    label: [html("b", null, SECTIONS[section]), note && html("small", null, note)],
    parts: parts.map((each) => ({ section, ...each })),
  });
  const tools = (detail?.tools ?? []).map(({ name: tool, tokens }) => ({ tokens, label: part(name(tool)) }));
  const said = (detail?.messages ?? []).map((each) => ({ tokens: each.tokens, label: messageLabel(each, listed) }));
  const inMessages = detail ? sum(said) : estimate;
  const systemMedia = Math.min(media, Math.max(0, messages + media - inMessages - 1));
  const ofMedia = (tokens) => (tokens > 0 ? `, with ${whole(tokens)} of media` : null);
  const sections = [
    section("system", system + systemMedia, [], ofMedia(systemMedia)),
    section("tools", sum(tools), tools),
    section("messages", inMessages, said, ofMedia(media - systemMedia)),
  ];
  return [...sections, section("overhead", estimate - sum(sections))].filter(({ tokens }) => tokens !== 0);
}

function partsTable(sections, estimate, limit) {
  const columns = [
    ["Part", (each) => each.label, "part"],
    ["Tokens", (each) => whole(each.tokens), "number"],
    [
      "Share",
      (each) => [percent(each.tokens / estimate), bar([[each.section, each.tokens]], estimate)],
      "number share",
    ],
    ["Of limit", (each) => (limit ? percent(each.tokens / limit) : NONE), "number"],
  ];
  const inOrder = sections.flatMap((section) => [section, ...section.parts]);
  const bySize = sections
    .flatMap((each) => (each.parts.length ? each.parts : each))
    .sort((a, b) => b.tokens - a.tokens);
  const holder = html("div");
  const draw = () => fill(holder, table("Parts of the request", columns, largestFirst.checked ? bySize : inOrder));
  largestFirst.onchange = draw;
  return [html("label", { class: "option" }, largestFirst, " Largest first"), draw()];
}

const part = (...children) => html("span", { class: "inner" }, children);

function messageLabel({ index, role }, messages) {
  return part(
    index != null && html("small", null, `${index} `),
    name(role),
    " ",
    html("small", null, name(excerpt(messages[index]))),
  );
}
