import { keyOption } from "../../core/keys.js";
import type { Spec } from "../../core/spec.js";
import { parse } from "../../core/validate.js";
import type { Handle } from "../../db/handle.js";
import { findUnkeyed, setLimitKeys, type Unkeyed } from "./unkeyed.js";

/** Jobs whose payload gives no key share this one. They still run, or fail for their payload. */
const NO_KEY = "(no key)";

/** The key that a job counts against, if its name has a `keyLimit`. */
export function limitKeyOf({ name, limits }: Spec, payload: unknown): string | undefined {
  return limits?.keyOf && keyOption(`The keyLimit.key of "${name}"`, limits.keyOf(payload));
}

/** Works out the keys of a batch of jobs that were stored without one, and gives their number. */
export async function assignLimitKeys(db: Handle, spec: Spec, among: Unkeyed): Promise<number> {
  const { name, tables } = spec;
  const keys: Record<number, string> = {};
  const unkeyed = await findUnkeyed(db, tables, name, among);
  for (const { id, payload } of unkeyed) {
    try {
      keys[id] =
        limitKeyOf(spec, await parse({ name, part: "payload" }, spec.payload, payload)) ?? NO_KEY;
    } catch {
      keys[id] = NO_KEY;
    }
  }
  return unkeyed.length > 0 ? setLimitKeys(db, tables, keys) : 0;
}
