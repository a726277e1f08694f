// What calls cost, and how much of that cache misses caused.

import { getCosts } from "./api.js";
import { html } from "./dom.js";
import { dateOf, day, dollars, NONE, percent, plural, whole } from "./format.js";
import { card, causeName, conversationsLink, figures, heading, name, table } from "./parts.js";

export async function costsPage() {
  const costs = await getCosts({ utc_offset: -new Date().getTimezoneOffset() });
  const { turns, cache_misses: misses, unpriced_turns: unpriced, cost_usd: cost, wasted_usd: wasted } = costs.total;
  const note = "Of the calls that were reported or imported in the last 30 days, at list prices. Your bill may differ.";
  const filtered = (key) => (each) =>
    each.name == null ? "Unknown" : html("a", { href: conversationsLink({ [key]: each.name }) }, name(each.name));
  const dayLink = (each) => html("a", { href: conversationsLink({ day: each.name }) }, day(dateOf(each.name)));
  const content = [
    heading("Costs"),
    html("p", { class: "note" }, note),
    figures([
      [
        "Spent",
        dollars(cost),
        unpriced ? `without ${plural(unpriced, "call")} of unknown price` : plural(turns, "call"),
      ],
      ["Lost to cache misses", dollars(wasted), cost ? `${percent(wasted / cost, 0)} of what was spent` : null],
      ["Cache misses", whole(misses), `in ${plural(turns, "call")}`],
    ]),
    html(
      "div",
      { class: "pair" },
      breakdown("Cause", costs.by_cause, (each) => causeName(each.name), false),
      breakdown("Project", costs.by_project, filtered("project")),
      breakdown("Day", costs.by_day, dayLink),
      breakdown("Agent", costs.by_agent, filtered("agent")),
    ),
  ];
  return { title: "Costs", content };
}

function breakdown(title, rows, label, showsSpending = true) {
  const caption = `By ${title.toLowerCase()}`;
  const columns = [
    [title, label],
    ["Misses", (each) => (each.cache_misses ? whole(each.cache_misses) : NONE), "number"],
    ["Lost", (each) => dollars(each.wasted_usd), "number"],
    showsSpending && ["Spent", (each) => dollars(each.cost_usd), "number"],
  ];
  return rows.length
    ? card(caption, null, table(caption, columns.filter(Boolean), rows))
    : card(caption, "None so far.");
}
