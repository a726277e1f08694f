// Show the page that the address names. A page is a function from the address's parameters to its title and content.

import { token } from "./api.js";
import { fill, html } from "./dom.js";
import { inspectPage } from "./inspect.js";
import { heading, problem, tokenForm } from "./parts.js";
import { routePage } from "./route.js";
import { routesPage } from "./routes.js";

const PAGES = new Map([
  ["#/route", routePage],
  ["#/inspect", inspectPage],
]);
const main = document.querySelector("main");
const forgetToken = document.querySelector("#forget-token");
let latest = 0;

async function show() {
  const turn = ++latest;
  const [path, query] = location.hash.split(/\?(.*)/s);
  const page = PAGES.get(path) ?? routesPage;
  main.setAttribute("aria-busy", "true");
  const { title, content, focus } = await page(new URLSearchParams(query)).catch(failurePage);
  if (turn !== latest) return;

  document.title = `${title} · tokensvc`;
  fill(main, content).removeAttribute("aria-busy");
  forgetToken.hidden = !token.get();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === (page === inspectPage ? "#/inspect" : "#/") ? "page" : null;
  }
  scrollTo(0, 0);
  main.querySelector(focus ?? "h1").focus({ preventScroll: true });
}

function failurePage(error) {
  if (error.status === 401) return tokenPage();
  const title = error.status === 404 ? "Nothing is known of this route" : "This page could not be loaded";
  const next =
    error.status === 404 ? html("a", { href: "#/" }, "See all routes") : html("button", { onclick: show }, "Try again");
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
    tokenForm("Token", "Continue", show),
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
