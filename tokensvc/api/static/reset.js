// Make a route forget what it has learned.

import { resetRoute } from "./api.js";
import { fill, html } from "./dom.js";
import { plural } from "./format.js";
import { card, name, notice, problem, tokenForm } from "./parts.js";

export function resetCard(route) {
  const outcome = html("div");
  const controls = html(
    "fieldset",
    null,
    html(
      "div",
      { class: "actions" },
      html("button", { onclick: () => dialog.close() }, "Cancel"),
      html("button", { class: "danger", onclick: () => reset() }, "Reset"),
    ),
    outcome,
  );
  // A reset that was sent cannot be called back, so the dialog stays until it is answered.
  const onclose = () => controls.disabled && dialog.showModal();
  const dialog = html(
    "dialog",
    { "aria-labelledby": "reset-title", onclose },
    html("h2", { id: "reset-title" }, "Reset ", name(route.model), "?"),
    html(
      "p",
      null,
      `It forgets ${plural(route.samples, "sample")} on `,
      name(route.gateway),
      ". This cannot be undone.",
    ),
    controls,
  );

  /** A full token is for this one call, and the tab keeps its own. */
  async function reset(fullToken) {
    controls.disabled = true;
    fill(outcome, html("p", { class: "note", role: "status" }, "Resetting…"));
    const error = await resetRoute(route, fullToken).catch((error) => error);
    controls.disabled = false;
    // With a 404, someone else has reset it first.
    if (error && error.status !== 404) return explain(error);
    notice.next = `The route of ${route.model} on ${route.gateway} was reset.`;
    if (dialog.isConnected) location.replace("#/");
    else notice.turnPage();
  }

  function explain({ status, message }) {
    const isCountOnly = status === 403 && message.startsWith("Authorization");
    if (isCountOnly || status === 401) {
      const cause = isCountOnly
        ? "The count-only token can look, but a reset needs the full token"
        : "That token is wrong";
      fill(outcome, problem(cause), tokenForm("Full token", "Reset with this token", reset));
    } else {
      fill(outcome, problem(status ? message : `${message}. The reset may still take effect`));
    }
    (outcome.querySelector("input") ?? controls.querySelector("button")).focus();
  }

  const open = () => {
    fill(outcome);
    dialog.showModal();
  };
  const note = "Forget its samples, slopes, offset, learned limit and drift. Overrides and conversations stay.";
  return card("Start again", note, html("button", { class: "danger", onclick: open }, "Reset route"), dialog);
}
