/** The hand-written wire types must agree with the service's OpenAPI document. The compiler is the judge. */

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { PACKAGE, Service } from "./support/servers.js";

interface Schema {
  $ref?: string;
  type?: string | string[];
  enum?: unknown[];
  oneOf?: Schema[];
  items?: Schema;
  prefixItems?: Schema[];
  properties?: Record<string, Schema>;
  required?: string[];
  title?: string;
}

const REPLIES = [
  "Count",
  "UsageReceipt",
  "ErrorReceipt",
  "SummaryCheck",
  "ContextPlan",
  "Rollback",
  "CacheNotice",
  "ConversationList",
  "ConversationDetail",
];
const FIELDS = ["CountFields", "UsageFields", "ErrorFields", "SummarizeFields", "ContextFields", "CacheDropFields"];
// A reply holds every other field, also one that has a default.
const SOMETIMES_SENT = ["Count.detail", "ContextPlan.messages", "ContextPlan.request"];
// The client converts these from the editor's objects before it sends them.
const CONVERTED = '"request" | "previous_request" | "message" | "messages"';

function typeOf(schema: Schema): string {
  if (schema.$ref) return path.posix.basename(schema.$ref);
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.oneOf) return schema.oneOf.map(typeOf).join(" | ");
  if (Array.isArray(schema.type)) return schema.type.map((type) => typeOf({ ...schema, type })).join(" | ");
  if (schema.prefixItems) return `[${schema.prefixItems.map(typeOf)}]`;
  if (schema.type === "array") return `Array<${typeOf(schema.items ?? {})}>`;
  if (schema.type !== "object") return schema.type === "integer" ? "number" : (schema.type ?? "unknown");
  if (!schema.properties) return "Record<string, unknown>";
  const isReply = !/Fields$|^ModelInformation$|^Event$/.test(schema.title ?? "");
  const members = Object.entries(schema.properties).map(([name, member]) => {
    const isAlwaysSent =
      schema.required?.includes(name) || (isReply && !SOMETIMES_SENT.includes(`${schema.title}.${name}`));
    return `${name}${isAlwaysSent ? "" : "?"}: ${typeOf(member)}`;
  });
  return `{ ${members.join("; ")} }`;
}

/** The compiler's complaints. */
function disagreements(schemas: Record<string, Schema>): string {
  const source = [
    'import type * as ours from "../dist/index.js";',
    "type Within<A extends B, B> = [A, B];",
    ...Object.entries(schemas).map(([name, schema]) => `type ${name} = ${typeOf(schema)};`),
    ...REPLIES.map(
      (name) => `type Same${name} = [Within<${name}, ours.${name}>, Within<ours.${name}, ${name}>,
        Within<keyof ${name}, keyof ours.${name}>, Within<keyof ours.${name}, keyof ${name}>];`,
    ),
    ...FIELDS.map(
      (name) => `type Sent${name} = [Within<Omit<ours.${name}, ${CONVERTED}>, ${name}>,
        Within<keyof ours.${name}, keyof ${name}>];`,
    ),
    'type EveryFormat = Within<NonNullable<CountFields["format"]>, ours.Format>;',
  ];
  const file = path.join(PACKAGE, "build/wire-types.ts");
  writeFileSync(file, source.join("\n"));
  const options = ["--ignoreConfig", "--noEmit", "--strict", "--skipLibCheck", "--module", "node16", "--types", "node"];
  const result = spawnSync(path.join(PACKAGE, "node_modules/.bin/tsc"), [...options, file], { encoding: "utf8" });
  return result.status === 0 ? "" : `${result.stdout}${result.error ?? ""}`;
}

test("the wire types agree with the OpenAPI document, and would not after a change to it", async (t) => {
  const service = await Service.start();
  t.after(service.stop);
  const document = await (await fetch(`${service.url}/openapi.json`)).json();
  const { schemas } = (document as { components: { schemas: Record<string, Schema> } }).components;

  assert.equal(disagreements(schemas), "");
  Object.assign(schemas.Count?.properties ?? {}, { novel: { type: "string" } });
  assert.match(disagreements(schemas), /novel/);
});
