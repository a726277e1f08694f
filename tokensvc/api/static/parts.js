// Pieces that several pages use.

import { fill, html } from "./dom.js";
import { moment, sentence } from "./format.js";

export const linkTo = (page, { model, gateway }) => `#/${page}?${new URLSearchParams({ gateway, model })}`;

export const conversationLink = (id) => `#/conversation?${new URLSearchParams({ id })}`;

export const conversationsLink = (filters) => `#/conversations?${new URLSearchParams(filters)}`;

/** Titles are made from prompts and are not stored, so a session is known by where, with what and when it ran. */
export const conversationTitle = ({ id, project, agent, started_at: at }) =>
  project || agent ? [project, agent, moment(at)].filter(Boolean).join(" · ") : id;

const CAUSES = {
  model: "The model changed",
  settings: "A setting changed",
  tools: "The tools changed",
  system: "The system text changed",
  messages: "An earlier message changed",
  expired: "The cache expired in a pause",
  lookback: "Too many blocks since the last cache mark",
  unknown: "No cause is visible",
};

export const causeName = (cause) => CAUSES[cause] ?? cause;

export const heading = (...children) => html("h1", { tabindex: -1 }, children);

/** Isolated, so that a right-to-left name cannot reorder the text around it. */
export const name = (text) => html("bdi", { class: "name" }, text);

const concernName = (kind) => kind[0].toUpperCase() + kind.slice(1).replaceAll("_", " ");

export const badge = ({ kind, message }) => html("span", { class: `badge ${kind}`, title: message }, concernName(kind));

export const problem = (text) => html("p", { class: "problem", role: "alert" }, sentence(text));

export const card = (title, note, ...children) =>
  html("section", { class: "card" }, html("h2", null, title), note && html("p", { class: "note" }, note), children);

export const field = (label, input) => html("label", { class: "field" }, html("span", null, label), input);

/** Each figure is `[label, value, note]`. */
export const figures = (entries) =>
  html(
    "dl",
    { class: "figures" },
    entries.map(([label, value, note]) =>
      html("div", null, html("dt", null, label), html("dd", null, html("b", null, value), html("small", null, note))),
    ),
  );

/** Each entry is `[class of its swatch, label]`. */
export const legend = (entries) =>
  html(
    "ul",
    { class: "legend" },
    entries.map(([kind, label]) => html("li", null, html("i", { class: `swatch ${kind}` }), label)),
  );

/** Each column is `[title, cell of an item, class]`. It can take the focus, so that the keyboard can scroll it. */
export function table(label, columns, items) {
  const titles = columns.map(([title, , kind]) => html("th", { scope: "col", class: kind }, title));
  const row = (item) =>
    html(
      "tr",
      null,
      columns.map(([, cell, kind]) => html("td", { class: kind }, cell(item))),
    );
  return html(
    "div",
    { class: "scrolls", tabindex: 0, role: "region", "aria-label": label },
    html("table", null, html("thead", null, html("tr", null, titles)), html("tbody", null, items.map(row))),
  );
}

/** Each segment is `[class, tokens]`. A `limit` is drawn as a mark. */
export function bar(segments, total, limit) {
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

/** One line above the page. What is announced before a change of page is shown on the new one. */
export const notice = {
  next: null,
  show(text, kind) {
    const [holder, line] = [document.querySelector("#notice"), text && html("p", { class: kind }, sentence(text))];
    if (holder.textContent !== (line?.textContent ?? "")) fill(holder, line);
  },
  turnPage() {
    this.show(this.next, "done");
    this.next = null;
  },
};

export function tokenForm(label, action, then) {
  const input = html("input", { type: "password", required: true, autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    then(input.value.trim());
  };
  return html("form", { class: "inline", onsubmit }, field(label, input), html("button", { class: "primary" }, action));
}
