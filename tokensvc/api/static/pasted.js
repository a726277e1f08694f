// Read what was pasted into the inspector.

// JSON, or JSON that has lost its start.
const LIKE_JSON = /^(\[\s*)?\{|^"?[\w-]*"\s*:|"(messages|input|contents)"\s*:\s*\[/;
// Where the formats keep words. Other strings are ids, signatures and encoded media.
const WORD_KEYS = new Set(["text", "content", "value", "thinking", "output", "result", "refusal", "name"]);
const EXCERPT_CHARACTERS = 90;

/** The fields for `/count`, with the model that the paste names, if any. */
export function fieldsOf(pasted, isText) {
  const text = pasted.trim();
  if (isText || !LIKE_JSON.test(text)) return { request: [{ role: "user", content: pasted }], isText: true };
  let body;
  try {
    body = JSON.parse(text);
  } catch (error) {
    throw new Error(
      `That looks like a request, but is not valid JSON. Mend it, or tick “Plain text”. ${error.message}`,
    );
  }
  const { request, message, format } = body;
  const [model, gateway] = [
    body.model ?? request?.model,
    [body.gateway, body.provider].find((each) => typeof each === "string"),
  ];
  if (request) return { model, gateway, format, request };
  if (typeof body.text === "string") return { model, gateway, text: body.text };
  return message?.constructor === Object
    ? { model, gateway, message }
    : { model, gateway, request: withoutRoute(body) };
}

/** `gateway` is ours, and no part of the prompt. OpenRouter's `provider` is an object, and names no gateway. */
function withoutRoute(body) {
  return Array.isArray(body) ? body : { ...body, gateway: undefined };
}

/** The list that the reply's indices point into, whatever its format calls it. */
export function messagesOf(request, length) {
  const isList = (value) => Array.isArray(value) && value.length === length;
  const lists = [request, ...Object.values(request ?? {})].filter(isList);
  return lists.find((list) => list.some((item) => item?.role)) ?? lists[0] ?? [];
}

/** The start of the first words in a message of any format. */
export function excerpt(value, key = "text") {
  if (typeof value === "string") return WORD_KEYS.has(key) ? value.trim().slice(0, EXCERPT_CHARACTERS) : "";
  for (const [own, inner] of Object.entries(value ?? {})) {
    const found = excerpt(inner, Array.isArray(value) ? key : own);
    if (found) return found;
  }
  return "";
}
