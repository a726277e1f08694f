// One route: its figures, its plots, what was set aside, and the reset.

import { getRoute, resetRoute } from "./api.js";
import { confirmed } from "./confirm.js";
import { html } from "./dom.js";
import { factor, moment, NONE, percent, plural, sentence, signed, whole } from "./format.js";
import { badge, card, conversationsLink, figures, heading, linkTo, name, table } from "./parts.js";
import { lastView } from "./place.js";
import { errorPlot, fitPlot } from "./plots.js";

const SIZE_COLUMNS = [
  ["When", (each) => moment(each.at), "tight"],
  ["Counted", (each) => whole(each.raw), "number"],
  ["Estimate", (each) => whole(each.predicted), "number"],
  ["Reported", (each) => whole(each.reported), "number"],
];

export async function routePage(parameters) {
  const route = await getRoute({
    model: parameters.get("model") ?? "",
    gateway: parameters.get("gateway") ?? "default",
  });
  const facts = ["On ", name(route.gateway), " · counted with ", name(route.tokenizer)];
  const content = [
    html("a", { class: "back", href: lastView("#/") }, "← All routes"),
    heading(name(route.model)),
    html(
      "p",
      { class: "note" },
      facts,
      ` · last report ${moment(route.updated_at)} · `,
      html("a", { href: linkTo("inspect", route) }, "Inspect a request"),
      " · ",
      html("a", { href: conversationsLink({ model: route.model, gateway: route.gateway }) }, "Conversations"),
    ),
    concerns(route),
    route.tokenizer_to_fetch &&
      html(
        "p",
        { class: "note" },
        "The model's own tokenizer is missing. For closer counts, run ",
        html("code", null, "tokensvc tokenizers fetch"),
        " where this service runs.",
      ),
    summary(route),
    html("div", { class: "pair" }, fitPlot(route), errorPlot(route)),
    setAside(route),
    history(route),
    resetCard(route),
  ];
  return { title: route.model, content };
}

function concerns({ attention, drift }) {
  const when = ({ kind }) => kind === "drift" && html("small", null, ` ${moment(drift.at)}`);
  const items = attention.map((each) => html("li", null, badge(each), html("span", null, each.message, when(each))));
  if (drift && !attention.some(({ kind }) => kind === "drift")) {
    items.push(
      html("li", null, html("span", { class: "badge" }, "Earlier drift"), `${moment(drift.at)}: ${drift.what}.`),
    );
  }
  return items.length > 0 && html("ul", { class: "card concerns" }, items);
}

function summary(route) {
  const limit = route.learned_limit;
  const refusals = plural(route.refusals, "refusal");
  return figures([
    ["Samples", whole(route.samples), `${whole(route.set_aside)} set aside`],
    ["Factor", factor(route.factor), "on text"],
    ["Offset", signed(route.offset), "tokens a request"],
    ["Mean error", percent(route.error_after), `${percent(route.error_before)} before correction`],
    ["Bound held", percent(route.bound_held, 0), "of recent requests"],
    [
      "Learned limit",
      limit ? whole(limit.tokens) : NONE,
      limit ? `${refusals}; ends ${moment(limit.expires_at)}` : refusals,
    ],
  ]);
}

function setAside({ observations, set_aside: total }) {
  const recent = observations.filter((each) => each.reason).reverse();
  if (!recent.length) return card("Set aside", total ? "No recent report was set aside." : "No report was set aside.");
  const note =
    "These reports did not move the estimate." +
    (total > recent.length ? ` The newest ${recent.length} of ${whole(total)} are shown.` : "");
  const groups = [...Map.groupBy(recent, (each) => each.reason)].map(([reason, reports]) => [
    html("div", null, html("h3", null, sentence(reason)), html("small", null, plural(reports.length, "report"))),
    table(`Set aside because ${reason}`, SIZE_COLUMNS, reports),
  ]);
  return card(
    "Set aside",
    note,
    html(
      "div",
      { class: "reasons" },
      groups.map((group) => html("div", null, group)),
    ),
  );
}

function resetCard(route) {
  const controls = confirmed({
    label: "Reset route",
    verb: "Reset",
    noun: "reset",
    working: "Resetting…",
    subject: name(route.model),
    warning: [`It forgets ${plural(route.samples, "sample")} on `, name(route.gateway), ". This cannot be undone."],
    act: (key) => resetRoute(route, key),
    done: `The route of ${route.model} on ${route.gateway} was reset.`,
    next: "#/",
  });
  const note = "Forget its samples, slopes, offset, learned limit and drift. Overrides and conversations stay.";
  return card("Start again", note, controls);
}

/** The plots' data, for those who cannot see them or point at them. */
function history({ observations }) {
  const outcome = (each) =>
    (each.kind === "refusal" ? "Refused" : each.accepted ? "Accepted" : "Set aside") + (each.drift ? ", drift" : "");
  const columns = [...SIZE_COLUMNS, ["Bound", (each) => whole(each.bound), "number"], ["Outcome", outcome, "tight"]];
  return html(
    "details",
    { class: "card" },
    html("summary", null, `The plotted ${observations.length === 1 ? "report" : "reports"} as a table`),
    table("Recent reports", columns, [...observations].reverse()),
  );
}
