import type { StandardSchemaV1 } from "@standard-schema/spec";
import type { Stored } from "../types/values.js";

/**
 * A schema that accepts any JSON. Use it to give a `payload` or a `result` a type without
 * validating it.
 */
export function unchecked<Value>(): StandardSchemaV1<Value, Stored<Value>> {
  const validate = (value: unknown): { value: Stored<Value> } => ({
    value: value as Stored<Value>,
  });
  return { "~standard": { version: 1, vendor: "drizzle-jobs", validate } };
}
