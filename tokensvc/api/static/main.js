// Show the page that the address names. A page is a function from the address's parameters to its title and content.
// One that also gives `refresh` follows the service while it is open.

import { token } from "./api.js";
import { conversationPage } from "./conversation.js";
import { conversationsPage } from "./conversations.js";
import { costsPage } from "./costs.js";
import { fill, html } from "./dom.js";
import { inspectPage } from "./inspect.js";
import { heading, notice, problem, tokenForm } from "./parts.js";
import { restorePlace } from "./place.js";
import { routePage } from "./route.js";
import { routesPage } from "./routes.js";

// Each with the link in the header under which it belongs.
const PAGES = new Map([
  ["#/route", [routePage, "#/"]],
  ["#/conversations", [conversationsPage, "#/conversations"]],
  ["#/conversation", [conversationPage, "#/conversations"]],
  ["#/costs", [costsPage, "#/costs"]],
  ["#/inspect", [inspectPage, "#/inspect"]],
]);
const REFRESH_MILLISECONDS = 2000;
const main = document.querySelector("main");
const forgetToken = document.querySelector("#forget-token");
let latest = 0;

async function show() {
  const visit = ++latest;
  const [path, query] = location.hash.split(/\?(.*)/s);
  const [page, section] = PAGES.get(path) ?? [routesPage, "#/"];
  main.ariaBusy = true;
  const shown = await page(new URLSearchParams(query)).catch((error) => failurePage(error, section));
  if (visit !== latest) return;

  document.title = `${shown.title} · tokensvc`;
  fill(main, shown.content).ariaBusy = null;
  notice.turnPage();
  forgetToken.hidden = !token.get();
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === section ? "page" : null;
  restorePlace(shown.focus ?? "h1");
  if (shown.refresh) follow(shown.refresh, visit);
}

async function follow(refresh, visit) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
  if (visit !== latest) return;
  const failure = document.hidden
    ? null
    : await refresh().then(
        () => null,
        (error) => error,
      );
  if (visit !== latest) return;
  notice.show(failure && `This page is no longer up to date: ${failure.message}`, "problem");
  follow(refresh, visit);
}

function failurePage(error, section) {
  if (error.status === 401) return tokenPage();
  const noun = section === "#/conversations" ? "conversation" : "route";
  const [title, next] =
    error.status === 404
      ? [`Nothing is known of this ${noun}`, html("a", { href: section }, `See all ${noun}s`)]
      : ["This page could not be loaded", html("button", { onclick: show }, "Try again")];
  return { title, content: html("section", { class: "card lone" }, heading(title), problem(error.message), next) };
}

function tokenPage() {
  const wasWrong = Boolean(token.get());
  token.forget();
  const title = "This service needs a token";
  const content = html(
    "section",
    { class: "card lone" },
    heading(title),
    html("p", { class: "note" }, "The count-only token is enough to look. It is kept until you close this tab."),
    tokenForm("Token", "Continue", (value) => {
      token.set(value);
      show();
    }),
    wasWrong && problem("That token is wrong"),
  );
  return { title, content, focus: "input" };
}

forgetToken.addEventListener("click", () => {
  token.forget();
  show();
});
addEventListener("hashchange", show);
show();
