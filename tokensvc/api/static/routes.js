// The table of routes. The service sends them with what needs attention first.

import { listRoutes, token } from "./api.js";
import { fill, html } from "./dom.js";
import { NONE, day, factor, percent, plural, signed, whole } from "./format.js";
import { badge, card, concernName, figures, heading, linkTo, name } from "./parts.js";

const figure = (title, key, format, hint) => ({
  title,
  hint,
  key,
  cell: (route) => format(key(route)),
  kind: "number",
});

const COLUMNS = [
  { title: "Route", key: (route) => `${route.model} ${route.gateway}`, cell: routeCell, kind: "route", ascends: true },
  { title: "Attention", key: (route) => route.place, cell: attentionCell, kind: "attention", ascends: true },
  figure("Samples", (route) => route.samples, whole, "Reports accepted so far"),
  {
    title: "Tokenizer",
    key: (route) => route.tokenizer,
    cell: (route) => name(route.tokenizer),
    kind: "tokenizer",
    ascends: true,
  },
  figure("Factor", (route) => route.factor, factor, "The gateway's tokens for each token of text counted here"),
  figure("Offset", (route) => route.offset, signed, "Tokens that the gateway adds to every request"),
  figure("Error before", (route) => route.error_before, percent, "Mean error without correction"),
  figure("Error after", (route) => route.error_after, percent, "Mean error with correction"),
  figure(
    "Bound held",
    (route) => route.bound_held,
    (share) => percent(share, 0),
    "How often the budget was enough",
  ),
  figure("Learned limit", (route) => route.learned_limit?.tokens, whole, "A limit that a refusal has taught"),
  figure(
    "Refusals",
    (route) => route.refusals,
    (number) => whole(number || null),
    "Requests refused as too long",
  ),
  figure(
    "Drift",
    (route) => route.drift?.at,
    (at) => (at ? day(at) : NONE),
    "When the gateway last changed",
  ),
];
const FIRST_ROWS = 50;
const PAUSE_MILLISECONDS = 300;
const byName = new Intl.Collator("en", { numeric: true }).compare;

// These outlive a visit to a route's page.
const view = { column: COLUMNS[1], ascends: true, filter: "" };

export async function routesPage() {
  const routes = (await listRoutes()).map((route, place) => ({ ...route, place }));
  if (!routes.length) return { title: "No reports yet", content: firstSteps() };
  return { title: "Routes", content: [heading("Routes"), totals(routes), routesTable(routes)] };
}

function routeCell(route) {
  return [html("a", { href: linkTo("route", route) }, name(route.model)), html("small", null, name(route.gateway))];
}

function attentionCell({ attention: [gravest, ...others] }) {
  if (!gravest) return NONE;
  const title = others.map((concern) => concern.message).join("\n");
  return [badge(gravest), others.length > 0 && html("small", { title }, ` +${others.length}`)];
}

function totals(routes) {
  const sum = (of) => routes.reduce((total, route) => total + of(route), 0);
  const scored = routes.filter((route) => route.error_after != null);
  const weight = (route) => route.scored;
  const mean = (key) => (scored.length ? sum((route) => weight(route) * route[key]) / sum(weight) : null);
  const gateways = new Set(routes.map((route) => route.gateway)).size;
  return figures([
    ["Need attention", whole(sum((route) => route.attention.length > 0)), `of ${plural(routes.length, "route")}`],
    ["Samples", whole(sum((route) => route.samples)), `from ${plural(gateways, "gateway")}`],
    ["Mean error", percent(mean("error_after")), `${percent(mean("error_before"))} before correction`],
    ["Bound held", percent(mean("bound_held")), "of recent requests"],
  ]);
}

function routesTable(routes) {
  const rows = new Map(routes.map((route) => [route, row(route)]));
  const body = html("tbody");
  const status = html("span", { class: "note", role: "status" });
  const titles = COLUMNS.map((column) => {
    const onclick = () => {
      view.ascends = view.column === column ? !view.ascends : Boolean(column.ascends);
      view.column = column;
      arrange();
    };
    return html(
      "th",
      { scope: "col", class: column.kind },
      html("button", { onclick, title: column.hint }, column.title),
    );
  });
  const oninput = (event) => {
    view.filter = event.target.value;
    arrange();
  };

  let rest;

  function arrange() {
    const words = view.filter.toLowerCase().split(/\s+/);
    const shown = routes.filter((route) => words.every((word) => searchable(route).includes(word))).sort(compare);
    // Laying out hundreds of rows would hold up each keystroke, so those below the window wait for a pause.
    const ordered = shown.map((route) => rows.get(route));
    fill(body, ordered.slice(0, FIRST_ROWS));
    clearTimeout(rest);
    rest = setTimeout(() => ordered.slice(FIRST_ROWS).forEach((each) => body.append(each)), PAUSE_MILLISECONDS);
    fill(status, shown.length ? plural(shown.length, "route") : "No route matches");
    titles.forEach((title, index) => {
      title.ariaSort = COLUMNS[index] === view.column ? (view.ascends ? "ascending" : "descending") : null;
    });
  }

  arrange();
  const placeholder = "Filter routes";
  const filter = html("input", { type: "search", placeholder, "aria-label": placeholder, value: view.filter, oninput });
  return html(
    "section",
    { class: "card flush" },
    html("div", { class: "toolbar" }, filter, status),
    html("table", { class: "routes", "aria-label": "Routes" }, html("thead", null, html("tr", null, titles)), body),
  );
}

function row(route) {
  const cells = COLUMNS.map(({ title, cell, kind }) => {
    const content = cell(route);
    return html("td", { class: content === NONE ? `${kind} blank` : kind, "data-label": title }, content);
  });
  return html("tr", null, cells);
}

function searchable({ model, gateway, tokenizer, attention }) {
  return [model, gateway, tokenizer, ...attention.map(({ kind }) => concernName(kind))].join(" ").toLowerCase();
}

/** Routes with no value come last, in either direction. */
function compare(one, other) {
  const [a, b] = [view.column.key(one), view.column.key(other)];
  if (a == null || b == null) return (a == null) - (b == null);
  return (view.ascends ? 1 : -1) * (typeof a === "string" ? byName(a, b) : a - b);
}

function firstSteps() {
  const curl = [
    `curl ${new URL("feedback/usage", location.href)}`,
    ...(token.get() ? ['-H "Authorization: Bearer $TOKENSVC_TOKEN"'] : []),
    `-d '{"model": "gpt-4o", "text": "Why is the sky blue?", "usage": {"prompt_tokens": 13}}'`,
  ].join(" \\\n  ");
  const code = (text) => html("pre", null, html("code", null, text));
  return html(
    "div",
    { class: "prose" },
    heading("No reports yet"),
    html("p", { class: "note" }, "tokensvc learns each gateway's real count from the usage that you report to it."),
    card(
      "Send the first report",
      "After a call, post its request with the usage that came back. Then reload this page.",
      code(curl),
    ),
    card(
      "Or learn from a log",
      "One JSON object a line, each a request with its usage or error.",
      code("tokensvc import calls.jsonl"),
    ),
    html("p", null, "Counting needs no reports: ", html("a", { href: "#/inspect" }, "inspect a request"), " now."),
  );
}
