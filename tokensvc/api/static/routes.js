// The table of routes, with what needs attention first.

import { getImportCommand, listRoutes, token } from "./api.js";
import { html } from "./dom.js";
import { day, factor, NONE, percent, plural, signed, whole } from "./format.js";
import { listing } from "./listing.js";
import { badge, card, figures, heading, linkTo, name } from "./parts.js";

const figure = (title, sort, format, hint) => ({
  title,
  sort,
  hint,
  cell: (route) => format(route[sort]),
  kind: "number",
});

const COLUMNS = [
  { title: "Route", sort: "model", cell: routeCell, kind: "subject", ascends: true },
  { title: "Attention", sort: "attention", cell: attentionCell, kind: "attention", ascends: true },
  figure("Samples", "samples", whole, "Reports accepted so far"),
  { title: "Tokenizer", sort: "tokenizer", cell: (route) => name(route.tokenizer), kind: "tokenizer", ascends: true },
  figure("Factor", "factor", factor, "The gateway's tokens for each token of text counted here"),
  figure("Offset", "offset", signed, "Tokens that the gateway adds to every request"),
  figure("Error before", "error_before", percent, "Mean error without correction"),
  figure("Error after", "error_after", percent, "Mean error with correction"),
  figure("Bound held", "bound_held", (share) => percent(share, 0), "How often the budget was enough"),
  figure("Learned limit", "learned_limit", (limit) => whole(limit?.tokens), "A limit that a refusal has taught"),
  figure("Refusals", "refusals", (number) => whole(number || null), "Requests refused as too long"),
  figure("Drift", "drift", (drift) => (drift ? day(drift.at) : NONE), "When the gateway last changed"),
];

export async function routesPage(parameters) {
  const load = async (query) => {
    const { calibrations, ...counts } = await listRoutes(query);
    return { rows: calibrations, ...counts };
  };
  const table = { path: "#/", parameters, noun: "route", columns: COLUMNS, usualSort: "attention", load };
  const { first, element } = await listing(table);
  if (!first.totals.routes) return { title: "No reports yet", content: firstSteps(await getImportCommand()) };
  return { title: "Routes", content: [heading("Routes"), summary(first.totals), element] };
}

function routeCell(route) {
  return [html("a", { href: linkTo("route", route) }, name(route.model)), html("small", null, name(route.gateway))];
}

function attentionCell({ attention: [gravest, ...others] }) {
  if (!gravest) return NONE;
  const title = others.map((concern) => concern.message).join("\n");
  return [badge(gravest), others.length > 0 && html("small", { title }, ` +${others.length}`)];
}

function summary(totals) {
  return figures([
    ["Need attention", whole(totals.need_attention), `of ${plural(totals.routes, "route")}`],
    ["Samples", whole(totals.samples), `from ${plural(totals.gateways, "gateway")}`],
    ["Within 5%", percent(totals.close_after), `of recent calls; ${percent(totals.close_before)} before correction`],
    ["Bound held", percent(totals.bound_held), "of recent requests"],
  ]);
}

function firstSteps({ command }) {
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
      "Or learn from past sessions",
      "Run this where the service runs. It finds the logs of coding agents, or reads the files that you name after it.",
      code(command),
    ),
    html("p", null, "Counting needs no reports: ", html("a", { href: "#/inspect" }, "inspect a request"), " now."),
  );
}
