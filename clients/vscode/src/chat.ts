/** OpenAI's chat completions. */

import { randomUUID } from "node:crypto";
import type OpenAI from "openai";
import * as vscode from "vscode";
import { type Api, schemaOf, type Usage } from "./api.js";
import { type Call, type Content, callPart, reasoningParts, type Turn, textOf } from "./parts.js";

type Request = OpenAI.ChatCompletionCreateParamsStreaming;
type Delta = OpenAI.ChatCompletionChunk.Choice.Delta & { reasoning_content?: string; reasoning?: string };

export const chat: Api = {
  format: "openai-chat",

  lengthOf: (request) => (request as Request).messages.length,

  requestFor: ({ model, turns, tools, mustCallTool }): Request => ({
    model,
    messages: joiningResults(turns).flatMap(messagesOf),
    stream: true,
    stream_options: { include_usage: true },
    ...(tools.length > 0 && {
      tools: tools.map((tool) => ({
        type: "function",
        function: { name: tool.name, description: tool.description, parameters: schemaOf(tool) },
      })),
      tool_choice: mustCallTool ? "required" : "auto",
    }),
  }),

  async stream(client, request, emit, signal) {
    const calls: (Call & { index: number })[] = [];
    let usage: Usage | undefined;
    let hasReplied = false;
    for await (const chunk of await client.chat.completions.create(request as Request, { signal })) {
      const [choice] = chunk.choices ?? [];
      const delta: Delta = choice?.delta ?? {};
      const reasoning = delta.reasoning_content || delta.reasoning;
      if (reasoning) emit(...reasoningParts({ text: reasoning }));
      if (delta.content || delta.refusal) emit(new vscode.LanguageModelTextPart(delta.content || delta.refusal || ""));
      for (const { index, id, function: piece } of delta.tool_calls ?? []) {
        let call = calls.findLast((each) => each.index === index);
        // Some gateways give parallel calls the same index, or none.
        if (!call || (id && id !== call.id && piece?.name)) {
          call = { index, id: id || randomUUID(), name: "", arguments: "" };
          calls.push(call);
        }
        call.name ||= piece?.name ?? "";
        call.arguments += piece?.arguments ?? "";
      }
      hasReplied ||= Boolean(delta.content) || calls.length > 0;
      // Some gateways refuse a long prompt with a 200 and this reason.
      const reason: string | undefined = choice?.finish_reason ?? undefined;
      if (reason === "model_context_window_exceeded" && !hasReplied) throw new Error(reason);
      if (chunk.usage) {
        const { prompt_tokens: prompt, completion_tokens: completion, prompt_tokens_details: details } = chunk.usage;
        usage = { reported: chunk.usage, prompt, completion, cached: details?.cached_tokens };
      }
    }
    if (!signal.aborted) emit(...calls.map(callPart));
    return usage;
  },
};

/** Results of parallel calls can come in a message each, and nothing may stand between them. */
function joiningResults(turns: Turn[]): Turn[] {
  const joined: Turn[] = [];
  for (const turn of turns) {
    const last = joined.at(-1);
    if (last?.results.length && turn.results.length > 0) {
      joined.splice(-1, 1, {
        ...last,
        results: [...last.results, ...turn.results],
        content: [...last.content, ...turn.content],
      });
    } else {
      joined.push(turn);
    }
  }
  return joined;
}

function messagesOf(turn: Turn): OpenAI.ChatCompletionMessageParam[] {
  if (turn.role === "system") return [{ role: "system", content: textOf(turn.content) }];
  if (turn.role === "assistant") {
    const reasoning_content = turn.reasoning.map((each) => each.text).join("");
    const tool_calls = turn.calls.map(({ id, ...call }) => ({ id, type: "function" as const, function: call }));
    const extras = { ...(tool_calls.length > 0 && { tool_calls }), ...(reasoning_content && { reasoning_content }) };
    return [{ role: "assistant", content: textOf(turn.content), ...extras }];
  }
  const results = turn.results.map((each) => ({
    role: "tool" as const,
    tool_call_id: each.callId,
    content: textOf(each.content),
  }));
  // A tool message holds only text, so its media follow in a user message.
  const media = turn.results.flatMap((each) => each.content).filter((each) => each.type !== "text");
  const content = [...media, ...turn.content];
  if (content.length === 0) return results;
  const isText = content.every((each) => each.type === "text");
  return [...results, { role: "user", content: isText ? textOf(content) : content.map(blockOf) }];
}

function blockOf(content: Content): OpenAI.ChatCompletionContentPart {
  if (content.type === "text") return content;
  if (content.type === "image") return { type: "image_url", image_url: { url: content.url } };
  return { type: "file", file: { filename: "file.pdf", file_data: content.url } };
}
