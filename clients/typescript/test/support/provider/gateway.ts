/** Just enough of OpenAI's chat completions: text and tools, not streamed. Nothing here concerns tokensvc. */

import * as vscode from "vscode";

interface Completion {
  choices: {
    message: { content: string | null; tool_calls?: { id: string; function: { name: string; arguments: string } }[] };
  }[];
  usage?: object;
}

export function chatRequest(
  model: string,
  messages: readonly vscode.LanguageModelChatRequestMessage[],
  options: vscode.ProvideLanguageModelChatResponseOptions,
): object {
  const tools = options.tools?.map(({ name, description, inputSchema }) => ({
    type: "function",
    function: { name, description, parameters: inputSchema },
  }));
  const tool_choice = options.toolMode === vscode.LanguageModelChatToolMode.Required ? "required" : "auto";
  return { model, messages: messages.flatMap(chatMessages), ...(tools?.length ? { tools, tool_choice } : {}) };
}

export async function complete(
  url: string,
  key: string | undefined,
  request: object,
  cancellation: vscode.CancellationToken,
): Promise<Completion> {
  const abort = new AbortController();
  const listening = cancellation.onCancellationRequested(() => abort.abort());
  try {
    const response = await fetch(`${url}/chat/completions`, {
      method: "POST",
      headers: { "content-type": "application/json", ...(key ? { authorization: `Bearer ${key}` } : {}) },
      body: JSON.stringify(request),
      signal: abort.signal,
    });
    if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
    return (await response.json()) as Completion;
  } finally {
    listening.dispose();
  }
}

export function replyParts({ choices, usage }: Completion): vscode.LanguageModelResponsePart[] {
  const { content, tool_calls = [] } = choices[0]?.message ?? {};
  return [
    ...(content ? [new vscode.LanguageModelTextPart(content)] : []),
    ...tool_calls.map(
      ({ id, function: call }) => new vscode.LanguageModelToolCallPart(id, call.name, JSON.parse(call.arguments)),
    ),
    // Copilot Chat reads the real size of the conversation from this part.
    ...(usage ? [vscode.LanguageModelDataPart.json(usage, "usage")] : []),
  ];
}

function chatMessages({ role, content }: vscode.LanguageModelChatRequestMessage): object[] {
  const results = content
    .filter((part) => part instanceof vscode.LanguageModelToolResultPart)
    .map((part) => ({ role: "tool", tool_call_id: part.callId, content: textOf(part.content) }));
  const calls = content
    .filter((part) => part instanceof vscode.LanguageModelToolCallPart)
    .map(({ callId, name, input }) => ({
      id: callId,
      type: "function",
      function: { name, arguments: JSON.stringify(input) },
    }));
  const text = textOf(content);
  if (calls.length > 0) return [{ role: "assistant", content: text, tool_calls: calls }];
  const name = ["user", "assistant"][role - 1] ?? "system";
  return text ? [...results, { role: name, content: text }] : results;
}

function textOf(parts: readonly unknown[]): string {
  return parts.map((part) => (part instanceof vscode.LanguageModelTextPart ? part.value : "")).join("");
}
