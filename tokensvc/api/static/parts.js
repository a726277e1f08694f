// Pieces that several pages use.

import { token } from "./api.js";
import { html } from "./dom.js";
import { sentence } from "./format.js";

export const linkTo = (page, { model, gateway }) => `#/${page}?${new URLSearchParams({ gateway, model })}`;

export const heading = (...children) => html("h1", { tabindex: -1 }, children);

/** Isolated, so that a right-to-left name cannot reorder the text around it. */
export const name = (text) => html("bdi", { class: "name" }, text);

export const concernName = (kind) => kind[0].toUpperCase() + kind.slice(1).replaceAll("_", " ");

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

export function tokenForm(label, action, then) {
  const input = html("input", { type: "password", required: true, autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    then();
  };
  return html("form", { class: "inline", onsubmit }, field(label, input), html("button", { class: "primary" }, action));
}
