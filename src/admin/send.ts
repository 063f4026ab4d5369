import type { StandardJSONSchemaV1 } from "@standard-schema/spec";
import { JobsError } from "../errors.js";
import { kindOf } from "../features/workflows/messages.js";
import { describe } from "../options.js";
import type { Context } from "./context.js";
import { jobId } from "./filter.js";

export async function send(
  { db, registry }: Context,
  id: number,
  name: string,
  data: unknown,
): Promise<boolean> {
  const message = registry.messages.get(name);
  if (message) return (await message.send(db, jobId("send: the id", id), data)) > 0;
  const known = [...registry.messages.keys()].join(", ") || "none";
  throw new JobsError(
    "INVALID_OPTION",
    `send: this queue has no message ${describe(name)}. Its messages are: ${known}.`,
  );
}

interface JsonSchema {
  type?: string | string[];
  enum?: unknown[];
  items?: JsonSchema;
  properties?: Record<string, JsonSchema>;
  required?: string[];
}

/** `{ "by": string }`, if the message's schema can describe itself, as Zod's and ArkType's can. */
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
