// Paste a request, and see what fills the window.

import { count, listRoutes } from "./api.js";
import { fill, html } from "./dom.js";
import { NONE, percent, whole } from "./format.js";
import { card, field, figures, heading, legend, name, table } from "./parts.js";

const SECTIONS = { system: "System text", tools: "Tools", messages: "Messages", media: "Media", overhead: "Overhead" };
const BASES = {
  exact: "tokenizer and markup are known",
  prior: "from the model's family",
  learned: "from this route's reports",
  anchored: "from a reported prompt",
  overflow: "after a refusal",
};
const NOT_TEXT = new Set(["role", "type", "id", "tool_call_id", "tool_use_id", "call_id", "callId", "cache_control"]);
const EXCERPT_CHARACTERS = 90;

// Kept in memory only, so that a look at another page does not lose it.
const request = html("textarea", {
  rows: 16,
  required: true,
  spellcheck: "false",
  placeholder: '{"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}',
});

export async function inspectPage(parameters) {
  const routes = await listRoutes();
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
  const status = html("span", { class: "note", role: "status" });
  let latest = 0;

  async function onsubmit(event) {
    event.preventDefault();
    const turn = ++latest;
    fill(status, "Counting…");
    let content, said;
    try {
      const fields = fieldsOf(request.value);
      for (const [key, input] of Object.entries({ model, gateway }))
        if (input.value.trim()) fields[key] = input.value.trim();
      const reply = await count({ ...fields, detail: true });
      [content, said] = [breakdown(reply, fields.request), `${whole(reply.tokens)} tokens`];
    } catch (error) {
      const isUnnamed = error.message.includes("model: is required");
      const problem = isUnnamed ? "Enter a model, as the request names none" : error.message;
      content = html("p", { class: "problem", role: "alert" }, problem);
    }
    if (turn !== latest) return;
    fill(result, content);
    fill(status, said);
  }

  const form = html(
    "form",
    { class: "card", onsubmit },
    field("Request", request),
    html("div", { class: "inline" }, field("Model", model), field("Gateway", gateway), models, gateways),
    html("div", { class: "toolbar" }, html("button", { class: "primary" }, "Count"), status),
  );
  const note = "Paste a request in any format, a list of messages, or plain text. It is counted, and never stored.";
  const content = [
    heading("Inspect a request"),
    html("p", { class: "note" }, note),
    html("div", { class: "pair inspect" }, form, result),
  ];
  return { title: "Inspect a request", content };
}

function fieldsOf(pasted) {
  const text = pasted.trim();
  if (!/^(\[\s*)?\{/.test(text)) return { request: [{ role: "user", content: pasted }] };
  let body;
  try {
    body = JSON.parse(text);
  } catch (error) {
    throw new Error(`That is not valid JSON. ${error.message}`);
  }
  return body.request
    ? { model: body.model, gateway: body.gateway ?? body.provider, format: body.format, request: body.request }
    : { request: body };
}

function breakdown(reply, body) {
  const { tokens, estimate, max_input_tokens: limit, fits, detail } = reply;
  const sections = Object.entries(reply.breakdown).filter(([, size]) => size > 0);
  const room =
    limit == null
      ? "no limit is known"
      : fits
        ? `fits, with ${whole(limit - tokens)} to spare`
        : `${whole(tokens - limit)} over`;
  const messages = listOf(body, (detail.messages?.at(-1)?.index ?? -1) + 1);
  const labels = { tools: (tool) => part(name(tool.name)), messages: (each) => messageLabel(each, messages) };
  const parts = sections.flatMap(([section, size]) => [
    { section, tokens: size, label: html("b", null, SECTIONS[section]) },
    ...(detail[section] ?? []).map((each) => ({ section, tokens: each.tokens, label: labels[section](each) })),
  ]);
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
  return [
    figures([
      ["Budget", whole(tokens), "an upper bound"],
      ["Estimate", whole(estimate), BASES[reply.basis]],
      ["Limit", whole(limit), html("span", { class: fits === false ? "over" : null }, room)],
    ]),
    card(
      limit ? `${percent(tokens / limit)} of the window` : "What the request holds",
      ["Counted with ", name(reply.tokenizer), "."],
      bar([...sections, ["margin", tokens - estimate]], Math.max(tokens, limit ?? 0), fits === false ? limit : null),
      legend([
        ...sections.map(([section]) => [section, SECTIONS[section]]),
        ["margin", "Margin"],
        ...(fits === false ? [["limit", "Limit"]] : []),
      ]),
      reply.warnings.map((warning) => html("p", { class: "warning" }, warning)),
      table("Parts of the request", columns, parts),
    ),
  ];
}

/** The list that the reply's indices point into, whatever its format calls it. */
function listOf(body, length) {
  const lists = [body, ...Object.values(body)].filter((value) => Array.isArray(value) && value.length === length);
  return lists.find((list) => list.some((item) => item?.role)) ?? lists[0] ?? [];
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

/** The start of the first text in a message of any format. */
function excerpt(value) {
  if (typeof value === "string") return value.slice(0, EXCERPT_CHARACTERS).trim();
  for (const [key, inner] of Object.entries(value ?? {})) {
    const found = !NOT_TEXT.has(key) && excerpt(inner);
    if (found) return found;
  }
  return "";
}

function bar(segments, total, limit) {
  const share = (size) => `${(100 * size) / total}%`;
  const pieces = segments
    .filter(([, size]) => size > 0)
    .map(([kind, size]) => html("i", { class: kind, style: { width: share(size) } }));
  return html(
    "span",
    { class: "bar" },
    pieces,
    limit != null && html("i", { class: "limit", style: { left: share(limit) } }),
  );
}
