// Paths are relative, so the page also works under a proxy's prefix.

const TOKEN = "tokensvc.token";
const WAIT_SECONDS = 10;
const COUNT_WAIT_SECONDS = 60;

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

async function call(method, path, { body, key = token.get(), seconds = WAIT_SECONDS } = {}) {
  // A header's value is bytes, and the service compares them with the token's UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key ?? ""));
  const [headers, signal] = [bytes ? { "X-Api-Key": bytes } : {}, AbortSignal.timeout(1000 * seconds)];
  const reply = await fetch(path, { method, body, cache: "no-store", headers, signal }).catch(() => null);
  if (reply?.status === 204) return null;
  const content = await reply?.json().catch(() => null);
  if (reply?.ok && content) return content;
  if (signal.aborted) throw new ApiError(0, `the service gave no answer within ${seconds} seconds`);
  if (!reply) throw new ApiError(0, "the service does not answer");
  throw new ApiError(reply.status, content?.detail ?? `the reply was not understood (HTTP ${reply.status})`);
}

const routePath = ({ model, gateway }) =>
  `calibrations/${encodeURIComponent(model)}?${new URLSearchParams({ gateway })}`;
const conversationPath = (id) => `conversations/${encodeURIComponent(id)}`;

export const listRoutes = (query) => call("GET", `calibrations?${new URLSearchParams(query)}`);
export const getRoute = (route) => call("GET", routePath(route));
export const resetRoute = (route, key) => call("DELETE", routePath(route), { key });
export const listConversations = (query) => call("GET", `conversations?${new URLSearchParams(query)}`);
export const getConversation = (id) => call("GET", conversationPath(id));
export const deleteConversation = (id, key) => call("DELETE", conversationPath(id), { key });
export const getCosts = (query) => call("GET", `costs?${new URLSearchParams(query)}`);
export const getImportCommand = () => call("GET", "import-command");
export const count = (fields) => call("POST", "count", { body: JSON.stringify(fields), seconds: COUNT_WAIT_SECONDS });
