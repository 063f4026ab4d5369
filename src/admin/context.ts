import type { Registry } from "../core/registry.js";
import type { Store } from "../core/seams.js";
import type { Handle } from "../db/handle.js";

/** What every admin call works with. */
export interface Context {
  db: Handle;
  tables: Store;
  registry: Registry;
  /** About how many jobs one call may count in an index, before it estimates. */
  budget: number;
  /** How many rows one call may fetch by id, which costs far more than counting them. */
  sampleSize: number;
}
