// Each entry in the browser's history remembers its scroll position and its focused link.

history.scrollRestoration = "manual";

const views = new Map();

/** A list's address as it was last seen, with its search, for a link that leads back to it. */
export const lastView = (path) => views.get(path) ?? path;
export const noteView = (path, address) => views.set(path, address);

const main = document.querySelector("main");

export const focusedLink = () => document.activeElement?.closest("main a")?.getAttribute("href");

export function focusLink(href) {
  const link = [...main.querySelectorAll("a")].find((each) => each.getAttribute("href") === href);
  link?.focus({ preventScroll: true });
  return Boolean(link);
}

/** Call once a page is shown. On a first visit, `selector` names what takes the focus. */
export function restorePlace(selector) {
  scrollTo(0, history.state?.scrollY ?? 0);
  if (!focusLink(history.state?.link)) main.querySelector(selector).focus({ preventScroll: true });
}

function remember(link) {
  // While a page loads, the address is already the new one's, and what is on the screen is not.
  if (!main.ariaBusy) history.replaceState({ scrollY, link }, "");
}

// Safari gives a clicked link no focus.
addEventListener("click", (event) => remember(event.target.closest("main a")?.getAttribute("href")));
addEventListener("scrollend", () => remember(focusedLink()));
addEventListener("beforeunload", () => remember(focusedLink()));
