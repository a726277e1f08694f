/** Turn an editor's objects into the service's JSON. */

import { inspect } from "node:util";

export type Json = Record<string, unknown>;

// Copilot Chat passes its own bookkeeping as data parts of these types. No model ever sees them.
const BOOKKEEPING = new Set([
  "cache_control",
  "stateful_marker",
  "thinking",
  "context_management",
  "phase_data",
  "usage",
]);
// Where SDKs keep the provider's verdict. Their errors also hold the request and its headers, which must not be sent.
const VERDICT_FIELDS = ["name", "message", "code", "type", "error", "body", "responseBody", "data", "cause"];
const MAX_CAUSES = 5;

export function isObject(value: unknown): value is Json {
  return typeof value === "object" && value !== null;
}

/** One item of a batch. Equal subjects give equal text, so it is also the key in the cache. */
export function itemOf(subject: unknown): string {
  return JSON.stringify(isObject(subject) ? { message: messageOf(subject) } : String(subject ?? ""));
}

/** A call's fields, with VS Code's messages converted wherever they stand. */
export function fieldsOf(fields: object): Json {
  const converted = withMessages(fields as Json);
  for (const name of ["request", "previous_request"]) {
    const request = converted[name];
    if (isObject(request)) converted[name] = withMessages(request);
  }
  if (converted.message) converted.message = messageOf(converted.message);
  return converted;
}

/** `JSON.stringify` would drop an `Error`'s message. */
export function errorOf(error: unknown, depth = 0): unknown {
  if (!isObject(error) || !("stack" in error)) return serializable(error);
  if (depth > MAX_CAUSES) return undefined;
  return Object.fromEntries(VERDICT_FIELDS.map((name) => [name, errorOf(error[name], depth + 1)]));
}

export function statusOf(error: unknown): number | undefined {
  const status = isObject(error) ? (error.status ?? error.statusCode) : undefined;
  return typeof status === "number" && Number.isInteger(status) && status >= 100 && status < 600 ? status : undefined;
}

function withMessages(body: Json): Json {
  return Array.isArray(body.messages) ? { ...body, messages: body.messages.map(messageOf) } : { ...body };
}

function messageOf(message: unknown): unknown {
  if (!isObject(message) || typeof message.role !== "number") return message;
  return { role: message.role, name: message.name ?? undefined, content: partsOf(message.content) };
}

function partsOf(content: unknown): Json[] {
  return (Array.isArray(content) ? content : [content]).map(partOf).filter((part) => part !== undefined);
}

/** Parts are told apart by shape: this package cannot import `vscode`, whose class names may be minified. */
function partOf(part: unknown): Json | undefined {
  if (part === undefined || part === null) return undefined;
  if (!isObject(part)) return { type: "text", value: String(part) };
  if (typeof part.mimeType === "string" && BOOKKEEPING.has(part.mimeType)) return undefined;
  if (typeof part.mimeType === "string" && ArrayBuffer.isView(part.data)) {
    const { buffer, byteOffset, byteLength } = part.data;
    const data = Buffer.from(buffer, byteOffset, byteLength).toString("base64");
    return { type: "data", mimeType: part.mimeType, data };
  }
  if (typeof part.callId === "string") {
    return "content" in part
      ? { type: "tool_result", callId: part.callId, content: partsOf(part.content) }
      : { type: "tool_call", callId: part.callId, name: part.name, input: serializable(part.input) };
  }
  if ("value" in part && typeof part.type !== "string") return { type: kindOf(part), value: serializable(part.value) };
  const plain = serializable(part);
  return isObject(plain) ? { type: "unknown", ...plain } : { type: "unknown", value: plain };
}

/** Three classes keep their payload in `value`. */
function kindOf(part: Json): "text" | "thinking" | "prompt_tsx" {
  const { value } = part;
  const className = part.constructor?.name ?? "";
  const isText = typeof value === "string" || (Array.isArray(value) && value.every((each) => typeof each === "string"));
  if (!isText || className.includes("PromptTsx")) return "prompt_tsx";
  const isThinking = Array.isArray(value) || "id" in part || "metadata" in part || className.includes("Thinking");
  return isThinking ? "thinking" : "text";
}

/** A cycle or a BigInt has no JSON, so its printed form is counted. */
function serializable(value: unknown): unknown {
  if (typeof value === "string") return value;
  try {
    JSON.stringify(value);
    return value;
  } catch {
    return inspect(value, { depth: 8, maxArrayLength: null, maxStringLength: null, breakLength: Infinity });
  }
}
