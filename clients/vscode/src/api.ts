/** What the provider needs of a gateway's API. */

import type OpenAI from "openai";
import type * as vscode from "vscode";
import type { Turn } from "./parts.js";

export interface Ask {
  model: string;
  turns: Turn[];
  tools: readonly vscode.LanguageModelChatTool[];
  mustCallTool: boolean;
  /** More fields for the request, such as `temperature`. */
  options: object;
}

export interface Usage {
  /** As the gateway gave it. */
  reported: object;
  prompt: number;
  completion: number;
  cached: number | undefined;
}

export type Emit = (...parts: vscode.LanguageModelResponsePart[]) => void;

export interface Api {
  readonly format: "openai-chat" | "openai-responses";
  /** How many messages a request holds. */
  lengthOf(request: object): number;
  requestFor(ask: Ask): object;
  stream(client: OpenAI, request: object, emit: Emit, signal: AbortSignal): Promise<Usage | undefined>;
}

/** Gateways refuse a function without a schema. */
export function schemaOf(tool: vscode.LanguageModelChatTool): Record<string, unknown> {
  return { type: "object", properties: {}, ...tool.inputSchema };
}
