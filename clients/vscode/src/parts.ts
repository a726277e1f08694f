/** VS Code's messages, reduced to what a gateway can be sent. */

import * as vscode from "vscode";

export type Content = { type: "text"; text: string } | { type: "image" | "pdf"; url: string };

export interface Call {
  id: string;
  name: string;
  arguments: string;
}

export interface Reasoning {
  text: string;
  id?: string;
  /** What a Responses gateway needs back to restore it. */
  encrypted?: string;
}

export interface Turn {
  role: "system" | "user" | "assistant";
  content: Content[];
  reasoning: Reasoning[];
  calls: Call[];
  results: { callId: string; content: Content[] }[];
}

interface ThinkingPart {
  value: string | string[];
  id?: string;
  metadata?: { encrypted_content?: string };
}

// A proposed class, so it is not in the types, and older editors lack it.
const ThinkingPart = (vscode as { LanguageModelThinkingPart?: new (...fields: unknown[]) => ThinkingPart })
  .LanguageModelThinkingPart;

export function turnOf({ role, content }: vscode.LanguageModelChatRequestMessage): Turn {
  const names = ["user", "assistant"] as const;
  const turn: Turn = { role: names[role - 1] ?? "system", content: [], reasoning: [], calls: [], results: [] };
  for (const part of content) {
    if (part instanceof vscode.LanguageModelToolCallPart) {
      turn.calls.push({ id: part.callId, name: part.name, arguments: JSON.stringify(part.input) });
    } else if (part instanceof vscode.LanguageModelToolResultPart) {
      turn.results.push({ callId: part.callId, content: joiningTexts(part.content.flatMap(contentOf)) });
    } else if (ThinkingPart && part instanceof ThinkingPart) {
      turn.reasoning.push({
        text: [part.value].flat().join(""),
        id: part.id,
        encrypted: part.metadata?.encrypted_content,
      });
    } else {
      turn.content.push(...contentOf(part));
    }
  }
  return turn;
}

export function textOf(content: Content[]): string {
  return content.map((each) => (each.type === "text" ? each.text : "")).join("");
}

export function reasoningParts({ text, id, encrypted }: Reasoning): vscode.LanguageModelResponsePart[] {
  const part = ThinkingPart && new ThinkingPart(text, id, encrypted ? { encrypted_content: encrypted } : undefined);
  return part ? [part as vscode.LanguageModelResponsePart] : [];
}

export function callPart(call: Call): vscode.LanguageModelToolCallPart {
  try {
    return new vscode.LanguageModelToolCallPart(call.id, call.name, JSON.parse(call.arguments || "{}"));
  } catch {
    throw new Error(`The model called ${call.name} with arguments that are not JSON. Its reply may have been cut off.`);
  }
}

/** A gateway may put a line break between two blocks, and prompt-tsx gives a text in many pieces. */
function joiningTexts(content: Content[]): Content[] {
  const joined: Content[] = [];
  for (const each of content) {
    const last = joined.at(-1);
    if (last?.type === "text" && each.type === "text") last.text += each.text;
    else joined.push(each);
  }
  return joined;
}

function contentOf(part: unknown): Content[] {
  if (part instanceof vscode.LanguageModelTextPart) return text(part.value);
  if (part instanceof vscode.LanguageModelDataPart) return dataOf(part);
  if (part instanceof vscode.LanguageModelPromptTsxPart) {
    const rendered = renderedOf((part.value as { node?: RenderedNode } | undefined)?.node);
    return rendered.length > 0 ? rendered : text(JSON.stringify(part.value));
  }
  return text(typeof part === "string" ? part : JSON.stringify(part));
}

function dataOf({ mimeType, data }: vscode.LanguageModelDataPart): Content[] {
  // Copilot Chat's own bookkeeping, such as `cache_control`, has no real MIME type.
  if (!mimeType.includes("/")) return [];
  const bytes = Buffer.from(data);
  if (/^text\/|json|xml|yaml/.test(mimeType)) return text(bytes.toString());
  const type = mimeType.startsWith("image/") ? "image" : mimeType === "application/pdf" ? "pdf" : undefined;
  if (!type) return text(`[${bytes.length} bytes of ${mimeType}, which the gateway cannot be sent]`);
  return [{ type, url: `data:${mimeType};base64,${bytes.toString("base64")}` }];
}

/** A node of a prompt-tsx element's JSON: a text, an image, or an element with children. */
interface RenderedNode {
  text?: string;
  lineBreakBefore?: boolean;
  props?: { src?: string };
  children?: RenderedNode[];
}

function renderedOf(node: RenderedNode | undefined): Content[] {
  if (typeof node?.text === "string") return text(`${node.lineBreakBefore ? "\n" : ""}${node.text}`);
  if (node?.props?.src) return [{ type: "image", url: node.props.src }];
  return node?.children?.flatMap(renderedOf) ?? [];
}

function text(text: string | undefined): Content[] {
  return text ? [{ type: "text", text }] : [];
}
