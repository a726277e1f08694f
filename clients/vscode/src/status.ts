/** The status bar item: how full the window is, what fills it, and a warning when the prompt cache drops. */

import type { Count } from "tokensvc";
import * as vscode from "vscode";
import type { Usage } from "./api.js";

const NOTE_LASTS_MS = 10_000;

export interface Reading {
  model: string;
  limit: number;
  usage: Usage | undefined;
  /** Undefined without the service. */
  count: Count | undefined;
  factor: number | undefined;
}

export class Status implements vscode.Disposable {
  readonly #item = vscode.window.createStatusBarItem("window", vscode.StatusBarAlignment.Right);

  constructor() {
    this.#item.name = "tokensvc";
    this.#item.command = "tokensvc.openReview";
  }

  show({ model, limit, usage, count, factor }: Reading): void {
    const used = usage?.prompt || count?.estimate;
    if (!used) return;
    const rows: [string, string][] = [];
    if (count) {
      const { system, tools, messages, media, overhead } = count.breakdown;
      rows.push(
        ["Instructions", whole(system)],
        ["Tools", whole(tools)],
        ["History", whole(messages + media)],
        ["Added by the gateway", whole(overhead)],
      );
    }
    if (factor) rows.push(["Learned factor", `×${factor.toFixed(2)}`]);
    if (usage?.cached !== undefined) rows.push(["Read from the cache", percent(usage.cached / used)]);
    const hover = new vscode.MarkdownString().appendText(`${model}: ${whole(used)} of ${whole(limit)} tokens`);
    if (rows.length > 0) {
      hover.appendMarkdown(`\n\n| | |\n| --- | ---: |\n${rows.map((row) => `| ${row.join(" | ")} |`).join("\n")}`);
    }
    if (!count) hover.appendMarkdown("\n\nThe tokensvc service is not answering, so counts are rough.");
    this.#item.text = `$(pie-chart) ${percent(used / limit)} of ${Math.round(limit / 1000)}k`;
    this.#item.tooltip = hover;
    this.#item.show();
  }

  noteShortened(): void {
    vscode.window.setStatusBarMessage("$(info) tokensvc shortened the history to fit the window", NOTE_LASTS_MS);
  }

  /** The button also makes the editor show the whole message, and not just its first line. */
  async warnOfCacheDrop(message: string): Promise<void> {
    const text = asPlainText(`Prompt cache dropped. ${message}`);
    if (await vscode.window.showWarningMessage(text, "Open the Review Page")) {
      await vscode.commands.executeCommand("tokensvc.openReview");
    }
  }

  dispose(): void {
    this.#item.dispose();
  }
}

/** A notification makes a link of `[label](command:…)`, and this text can hold a tool's name or a gateway's words. */
export function asPlainText(message: string): string {
  return message.replaceAll("](", "] (");
}

function whole(tokens: number): string {
  return tokens.toLocaleString("en-US");
}

function percent(share: number): string {
  return `${Math.round(100 * share)}%`;
}
