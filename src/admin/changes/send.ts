// Sends a message to a job by the message's name, for the admin API, the CLI and the dashboard.

import type { StandardJSONSchemaV1 } from "@standard-schema/spec";
import { keyOption } from "../../core/enqueue/keys.js";
import { JobsError } from "../../errors.js";
import { answer } from "../../features/workflows/messages/answer.js";
import { kindOf } from "../../features/workflows/messages/messages.js";
import { checkKeys, describe } from "../../options.js";
import type { Context } from "../context.js";
import { jobId } from "../filters/filter.js";
import type { SendOptions } from "../types/index.js";

export async function send(
  { db, registry, tables }: Context,
  given: number,
  name: string,
  data: unknown,
  options: SendOptions = {},
): Promise<boolean> {
  checkKeys("send", options, ["wait"]);
  const id = jobId("send: the id", given);
  const message = registry.messages.get(name);
  if (!message) {
    const known = [...registry.messages.keys()].join(", ") || "none";
    throw new JobsError(
      "INVALID_OPTION",
      `send: this queue has no message ${describe(name)}. Its messages are: ${known}.`,
    );
  }
  if (!("wait" in options)) return (await message.send(db, id, data)) > 0;

  // A span whose wait has ended has `wait: null`. That is refused here, or the message would go to
  // whichever wait comes next.
  const wait = keyOption("send: wait", options.wait);
  const json = await kindOf(tables, message).check(data);
  const outcome = await answer(db, tables, { id, wait }, { name, json });
  if (outcome !== "unwanted") return outcome === "sent";
  throw new JobsError(
    "INVALID_OPTION",
    `That wait does not ask for ${describe(name)}, or the data does not contain its match.`,
  );
}

interface JsonSchema {
  type?: string | string[];
  enum?: unknown[];
  items?: JsonSchema;
  properties?: Record<string, JsonSchema>;
  required?: string[];
}

/**
 * A sketch of a message's data, such as `{ "by": string }`. It needs a schema that can describe
 * itself as JSON Schema, as Zod's and ArkType's can.
 */
export function shapeOf({ registry, tables }: Context, name: string): string | undefined {
  try {
    const schema = kindOf(tables, registry.messages.get(name))
      .schema as unknown as StandardJSONSchemaV1;
    return sketch(schema["~standard"].jsonSchema.input({ target: "draft-2020-12" }));
  } catch {
    return undefined;
  }
}

function sketch({
  type = "…",
  enum: values,
  items,
  properties,
  required = [],
}: JsonSchema): string {
  if (values) return values.map((value) => JSON.stringify(value)).join(" | ");
  if (items) return `[${sketch(items)}]`;
  if (!properties) return [type].flat().join(" | ");
  const fields = Object.entries(properties).map(
    ([key, field]) =>
      `${JSON.stringify(key)}${required.includes(key) ? "" : "?"}: ${sketch(field)}`,
  );
  return `{ ${fields.join(", ")} }`;
}
