// Ask before something that cannot be undone, and for the full token if the tab's own may only look.

import { fill, html } from "./dom.js";
import { notice, problem, tokenForm } from "./parts.js";

/**
 * Gives a button and its dialog. `act` takes a token, or none for the tab's own. Once it has worked, the page at `next`
 * is shown with the sentence `done`.
 */
export function confirmed({ label, verb, noun, working, subject, warning, act, done, next }) {
  const outcome = html("div");
  const controls = html(
    "fieldset",
    null,
    html(
      "div",
      { class: "actions" },
      html("button", { onclick: () => dialog.close() }, "Cancel"),
      html("button", { class: "danger", onclick: () => send() }, verb),
    ),
    outcome,
  );
  // A request that was sent cannot be called back, so the dialog stays until it is answered.
  const onclose = () => controls.disabled && dialog.showModal();
  const dialog = html(
    "dialog",
    { "aria-labelledby": "confirm-title", onclose },
    html("h2", { id: "confirm-title" }, `${verb} `, subject, "?"),
    html("p", null, warning),
    controls,
  );

  /** A full token is for this one call, and the tab keeps its own. */
  async function send(fullToken) {
    controls.disabled = true;
    fill(outcome, html("p", { class: "note", role: "status" }, working));
    const error = await act(fullToken).catch((error) => error);
    controls.disabled = false;
    // With a 404, someone else has done it first.
    if (error && error.status !== 404) return explain(error);
    notice.next = done;
    if (dialog.isConnected) location.replace(next);
    else notice.turnPage();
  }

  function explain({ status, message }) {
    const isCountOnly = status === 403 && message.startsWith("Authorization");
    if (isCountOnly || status === 401) {
      const cause = isCountOnly
        ? `The count-only token can look, but a ${noun} needs the full token`
        : "That token is wrong";
      fill(outcome, problem(cause), tokenForm("Full token", `${verb} with this token`, send));
    } else {
      fill(outcome, problem(status ? message : `${message}. The ${noun} may still take effect`));
    }
    (outcome.querySelector("input") ?? controls.querySelector("button")).focus();
  }

  const open = () => {
    fill(outcome);
    dialog.showModal();
  };
  return [html("button", { class: "danger", onclick: open }, label), dialog];
}
