/** OpenAI's Responses API, and OpenResponses. Nothing is stored on the gateway's side. */

import type OpenAI from "openai";
import * as vscode from "vscode";
import { type Api, schemaOf, type Usage } from "./api.js";
import { type Content, callPart, reasoningParts, type Turn, textOf } from "./parts.js";

type Request = OpenAI.Responses.ResponseCreateParamsStreaming;
type Item = OpenAI.Responses.ResponseInputItem;

// Others refuse a request for encrypted reasoning, so it is made only of models that have been seen to reason.
const reasoningModels = new Set<string | undefined>();

export const responses: Api = {
  format: "openai-responses",

  lengthOf: (request) => (request as Request).input?.length ?? 0,

  requestFor: ({ model, turns, tools, mustCallTool }): Request => ({
    model,
    input: turns.flatMap(itemsOf),
    stream: true,
    store: false,
    ...(reasoningModels.has(model) && { include: ["reasoning.encrypted_content"] }),
    ...(tools.length > 0 && {
      tools: tools.map((tool) => ({
        type: "function",
        name: tool.name,
        description: tool.description,
        parameters: schemaOf(tool),
        strict: false,
      })),
      tool_choice: mustCallTool ? "required" : "auto",
    }),
  }),

  async stream(client, request, emit, signal) {
    let usage: Usage | undefined;
    for await (const event of await client.responses.create(request as Request, { signal })) {
      switch (event.type) {
        case "response.output_text.delta":
        case "response.refusal.delta":
          emit(new vscode.LanguageModelTextPart(event.delta));
          break;
        case "response.reasoning_summary_text.delta":
        case "response.reasoning_text.delta":
          emit(...reasoningParts({ text: event.delta, id: event.item_id }));
          break;
        case "response.output_item.done": {
          const { item } = event;
          if (item.type === "function_call") emit(callPart({ ...item, id: item.call_id }));
          if (item.type !== "reasoning") break;
          reasoningModels.add((request as Request).model);
          if (item.encrypted_content)
            emit(...reasoningParts({ text: "", id: item.id, encrypted: item.encrypted_content }));
          break;
        }
        case "response.completed":
        case "response.incomplete": {
          const reported = event.response.usage;
          if (!reported) break;
          const cached = reported.input_tokens_details?.cached_tokens;
          usage = { reported, prompt: reported.input_tokens, completion: reported.output_tokens, cached };
          break;
        }
        case "response.failed":
          throw failure(event.response.error);
        case "error":
          throw failure(event);
      }
    }
    return usage;
  },
};

function failure(error: { message: string; code: string | null } | null): Error {
  return Object.assign(new Error(error?.message ?? "The gateway failed and gave no reason."), { code: error?.code });
}

function itemsOf(turn: Turn): Item[] {
  const items: Item[] = [];
  for (const { id, encrypted } of turn.reasoning) {
    if (id && encrypted) items.push({ type: "reasoning", id, summary: [], encrypted_content: encrypted });
  }
  for (const { callId, content } of turn.results) {
    items.push({ type: "function_call_output", call_id: callId, output: inputOf(content) });
  }
  if (turn.content.length > 0) {
    const content = turn.role === "user" ? inputOf(turn.content) : textOf(turn.content);
    items.push({ type: "message", role: turn.role, content });
  }
  return [...items, ...turn.calls.map(({ id, ...call }): Item => ({ type: "function_call", call_id: id, ...call }))];
}

function inputOf(content: Content[]) {
  if (content.every((each) => each.type === "text")) return textOf(content);
  return content.map((each) => {
    if (each.type === "text") return { type: "input_text" as const, text: each.text };
    if (each.type === "image") return { type: "input_image" as const, image_url: each.url, detail: "auto" as const };
    return { type: "input_file" as const, filename: "file.pdf", file_data: each.url };
  });
}
