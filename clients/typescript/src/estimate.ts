/** A count without the service. It errs high: a prompt that is pruned early costs less than one that is refused. */

import { isObject } from "./wire.js";

const IMAGE_TOKENS = 1600;
const OTHER_MEDIA_BYTES_PER_TOKEN = 8;
// Each match is one token, or a token for every two bytes when it is not ASCII.
const PIECE = / ?(?:[A-Z]?[a-z]{1,4}|[A-Z]{1,2}|[!-/:-@[-`{-~])|\d{1,2}| {1,8}|([\u0080-\uffff]+)|./gs;
// Emoji and other four-byte characters often take a third token.
const ASTRAL = /[\u{10000}-\u{10ffff}]/gu;

/** `item` is the JSON of a text or of a message. */
export function estimateItem(item: string): number {
  return estimate(JSON.parse(item));
}

function estimate(value: unknown): number {
  if (!isObject(value)) return value === null ? 0 : estimateText(String(value));
  if (value.type === "data") return estimateData(String(value.mimeType), String(value.data));
  let tokens = 0;
  for (const [name, inner] of Object.entries(value)) {
    if (name === "input") tokens += estimateText(JSON.stringify(inner));
    else if (name !== "role" && name !== "type") tokens += estimate(inner);
  }
  return tokens;
}

function estimateData(mimeType: string, base64: string): number {
  if (mimeType.startsWith("image/")) return IMAGE_TOKENS;
  const bytes = Buffer.from(base64, "base64");
  if (/^text\/|json|xml/.test(mimeType)) return estimateText(bytes.toString());
  return Math.max(IMAGE_TOKENS, Math.ceil(bytes.length / OTHER_MEDIA_BYTES_PER_TOKEN));
}

function estimateText(text: string): number {
  let tokens = 0;
  for (const [, wide] of text.matchAll(PIECE)) tokens += wide ? Math.ceil(Buffer.byteLength(wide) / 2) : 1;
  return tokens + (text.match(ASTRAL)?.length ?? 0);
}
