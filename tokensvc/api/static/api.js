// Paths are relative, so the page also works under a proxy's prefix.

const TOKEN = "tokensvc.token";

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Kept for this tab only. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

async function call(method, path, body) {
  // A header's value is bytes, and the service compares them with the token's UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token.get() ?? ""));
  let reply;
  try {
    reply = await fetch(path, { method, body, cache: "no-store", headers: bytes ? { "X-Api-Key": bytes } : {} });
  } catch {
    throw new ApiError(0, "the service does not answer");
  }
  if (reply.status === 204) return null;
  const content = await reply.json().catch(() => null);
  if (reply.ok && content) return content;
  throw new ApiError(reply.status, content?.detail ?? `the reply was not understood (HTTP ${reply.status})`);
}

const routePath = ({ model, gateway }) =>
  `calibrations/${encodeURIComponent(model)}?${new URLSearchParams({ gateway })}`;

export const listRoutes = async () => (await call("GET", "calibrations")).calibrations;
export const getRoute = (route) => call("GET", routePath(route));
export const resetRoute = (route) => call("DELETE", routePath(route));
export const count = (fields) => call("POST", "count", JSON.stringify(fields));
