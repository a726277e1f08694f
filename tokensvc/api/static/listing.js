// A table that the service filters, sorts and pages. The address holds its view, so a reload or a link keeps it.

import { fill, html } from "./dom.js";
import { NONE, plural, whole } from "./format.js";
import { problem } from "./parts.js";
import { focusedLink, focusLink, noteView } from "./place.js";

const PAGE_ROWS = 50;
const TYPING_PAUSE_MILLISECONDS = 150;

/**
 * `load` takes a query and gives `rows` and `total`. A column has a `title`, a `cell` and a `kind`, and one that can
 * be sorted has the service's name for it as `sort`. A filter has the query's `key`, a `label`, and `choices` or an
 * input's `type`. Gives the first reply too.
 */
export async function listing({ path, parameters, noun, columns, usualSort, filters = [], load }) {
  const view = {
    search: parameters.get("search") ?? "",
    sort: columns.find(({ sort }) => sort === parameters.get("sort"))?.sort ?? usualSort,
    descending: parameters.has("descending"),
    page: Math.max(1, Number.parseInt(parameters.get("page")?.slice(0, 6), 10) || 1),
    ...Object.fromEntries(filters.map(({ key }) => [key, parameters.get(key) ?? ""])),
  };
  const [body, pager, status] = [
    html("tbody"),
    html("div", { class: "toolbar pager" }),
    html("span", { class: "note", role: "status" }),
  ];
  const failure = html("div");
  const titles = columns.map(title);
  let latest = 0;
  let shown, typing;

  const chosen = () => Object.fromEntries(filters.map(({ key }) => [key, view[key]]).filter(([, value]) => value));

  function address({ search, sort, descending, page }) {
    const entries = { search, ...chosen(), sort: sort !== usualSort && sort, descending, page: page > 1 && page };
    const query = new URLSearchParams(Object.entries(entries).filter(([, value]) => value));
    return query.size ? `${path}?${query}` : path;
  }

  async function refresh() {
    const request = ++latest;
    const { search, sort, descending, page } = view;
    const reply = await load({
      search,
      ...chosen(),
      ...(sort && { sort, descending }),
      limit: PAGE_ROWS,
      offset: PAGE_ROWS * (page - 1),
    });
    if (request !== latest) return reply;
    if (!reply.rows.length && page > 1) {
      view.page = Math.max(1, Math.ceil(reply.total / PAGE_ROWS));
      return refresh();
    }
    const seen = JSON.stringify([view, reply]);
    if (seen !== shown) draw(reply);
    shown = seen;
    return reply;
  }

  function draw({ rows, total }) {
    const focused = focusedLink();
    const pages = Math.ceil(total / PAGE_ROWS);
    const step = (label, page) =>
      page >= 1 && page <= pages ? html("a", { href: address({ ...view, page }) }, label) : html("span");
    fill(body, rows.map(row));
    fill(status, total ? plural(total, noun) : `No ${noun} matches`);
    fill(
      pager,
      pages > 1 && [
        step("← Previous", view.page - 1),
        html("span", { class: "note" }, `Page ${whole(view.page)} of ${whole(pages)}`),
        step("Next →", view.page + 1),
      ],
    );
    columns.forEach(({ sort }, index) => {
      titles[index].ariaSort = sort && sort === view.sort ? (view.descending ? "descending" : "ascending") : null;
    });
    if (focused) focusLink(focused);
  }

  function change(fields, delay = 0) {
    Object.assign(view, fields, { page: 1 });
    history.replaceState(history.state, "", address(view));
    noteView(path, address(view));
    clearTimeout(typing);
    const explain = (error) => fill(failure, problem(`The table does not show this view: ${error.message}`));
    typing = setTimeout(() => refresh().then(() => fill(failure), explain), delay);
  }

  function title({ title, sort, kind, hint, ascends }) {
    const onclick = () => change({ sort, descending: sort === view.sort ? !view.descending : !ascends });
    return html("th", { scope: "col", class: kind }, sort ? html("button", { onclick, title: hint }, title) : title);
  }

  function row(item) {
    const cells = columns.map(({ title, cell, kind }) => {
      const content = cell(item);
      return html("td", { class: content === NONE ? `${kind} blank` : kind, "data-label": title }, content);
    });
    return html("tr", null, cells);
  }

  function control({ key, label, choices, type }) {
    const onchange = (event) => change({ [key]: event.target.value });
    if (type) return html("label", null, label, html("input", { type, value: view[key], onchange }));
    const options = [...new Set(["", view[key], ...choices])].map((value) =>
      html("option", { value, selected: value === view[key] }, value || "All"),
    );
    return html("label", null, label, html("select", { "aria-label": label, onchange }, options));
  }

  const first = await refresh();
  noteView(path, address(view));
  const placeholder = `Filter ${noun}s`;
  const oninput = (event) => change({ search: event.target.value }, TYPING_PAUSE_MILLISECONDS);
  const filter = html("input", {
    type: "search",
    maxlength: 256,
    placeholder,
    "aria-label": placeholder,
    value: view.search,
    oninput,
  });
  const element = html(
    "section",
    { class: "card flush" },
    html("div", { class: "toolbar filters" }, filter, filters.map(control), status),
    failure,
    html(
      "table",
      { class: "listing", "aria-label": `All ${noun}s` },
      html("thead", null, html("tr", null, titles)),
      body,
    ),
    pager,
  );
  return { first, element, refresh };
}
