// Checks the arguments of `createAdmin`, and gathers them for the admin's functions.

import { type Registry, registryOf } from "../core/define/registry.js";
import type { TablesAndFeatures } from "../core/hooks.js";
import { checkHandle, type Handle } from "../db/handle.js";
import { checkKeys, wholeNumber } from "../options.js";
import type { AdminOptions, ErrorSummary } from "./types/index.js";

/** What every admin call works with. */
export interface Context {
  db: Handle;
  tables: TablesAndFeatures;
  registry: Registry;
  /** About how many jobs one call may count in an index, before it estimates. */
  budget: number;
  /** How many rows one call may fetch by id, which costs far more than counting them. */
  sampleSize: number;
  /**
   * Redacts an error for the reader. A filter by text searches only the redacted error, or its
   * matches would reveal the hidden parts.
   */
  showError?(name: string, error: ErrorSummary): ErrorSummary;
}

export function createContext(queue: unknown, db: Handle, options: AdminOptions = {}): Context {
  const registry = registryOf("createAdmin", queue);
  checkHandle("createAdmin(queue, db)", db);
  checkKeys("createAdmin", options, ["budget"]);
  const budget = wholeNumber("createAdmin: budget", options.budget ?? 100_000, 100);
  const { tables } = registry.settings;
  return { db, tables, registry, budget, sampleSize: Math.ceil(budget / 10) };
}
