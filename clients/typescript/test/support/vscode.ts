/** The `vscode` module exists only inside the editor. Importing this file puts the parts that tests need in its place. */

import Module from "node:module";
import type * as real from "vscode";

export class LanguageModelTextPart implements real.LanguageModelTextPart {
  constructor(public value: string) {}
}

export class LanguageModelPromptTsxPart implements real.LanguageModelPromptTsxPart {
  constructor(public value: unknown) {}
}

export class LanguageModelThinkingPart {
  constructor(
    public value: string | string[],
    public id?: string,
    public metadata?: object,
  ) {}
}

export class LanguageModelToolCallPart implements real.LanguageModelToolCallPart {
  constructor(
    public callId: string,
    public name: string,
    public input: object,
  ) {}
}

export class LanguageModelToolResultPart implements real.LanguageModelToolResultPart {
  constructor(
    public callId: string,
    public content: unknown[],
  ) {}
}

export class LanguageModelDataPart implements real.LanguageModelDataPart {
  constructor(
    public data: Uint8Array,
    public mimeType: string,
  ) {}

  static json(value: unknown, mimeType = "application/json"): LanguageModelDataPart {
    return new LanguageModelDataPart(Buffer.from(JSON.stringify(value)), mimeType);
  }
}

export const LanguageModelChatToolMode = { Auto: 1, Required: 2 };

export const LanguageModelChatMessage = {
  User: (text: string, name?: string) => ({ role: 1, content: [new LanguageModelTextPart(text)], name }),
  Assistant: (text: string, name?: string) => ({ role: 2, content: [new LanguageModelTextPart(text)], name }),
};

export class Cancellation implements real.CancellationToken {
  isCancellationRequested = false;
  readonly listeners = new Set<(event: unknown) => unknown>();

  onCancellationRequested(listener: (event: unknown) => unknown): real.Disposable {
    this.listeners.add(listener);
    return { dispose: () => this.listeners.delete(listener) };
  }

  cancel(): void {
    this.isCancellationRequested = true;
    for (const listener of this.listeners) listener(undefined);
  }
}

export const settings: Record<string, unknown> = {};
export const providers: real.LanguageModelChatProvider[] = [];

export const workspace = { getConfiguration: () => ({ get: (name: string) => settings[name] }) };
export const commands = { registerCommand: () => ({ dispose() {} }) };
export const lm = {
  registerLanguageModelChatProvider(_: string, provider: real.LanguageModelChatProvider) {
    providers.push(provider);
    return { dispose() {} };
  },
};

const loader = Module as unknown as { _load(name: string, ...rest: unknown[]): unknown };
const load = loader._load;
loader._load = (name, ...rest) => (name === "vscode" ? module.exports : load.call(loader, name, ...rest));
