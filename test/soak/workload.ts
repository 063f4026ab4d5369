import { readdirSync } from "node:fs";
import { createQueue, type Worker } from "drizzle-jobs";
import type { SQL } from "drizzle-orm";
import type { NodePgDatabase } from "drizzle-orm/node-postgres";
import * as schema from "../../examples/shop/schema.js";
import type { Random } from "./random.js";

export const queue = createQueue(schema);

export type Tx = Parameters<Parameters<NodePgDatabase["transaction"]>[0]>[0];

/** One producer's transaction. Its `id` is unique in the run. */
export interface Batch {
  id: number;
  size: number;
  /** "unknown" if a fault hid the answer to its COMMIT. */
  outcome: "committed" | "rolled back" | "unknown";
}

/** A kind of job and what must hold for it. Each file in workloads/ exports one as `workload`. */
export interface Workload {
  /** Its share of the producers' transactions. */
  weight: number;
  /** Its names whose jobs may end cancelled or failed. All other jobs have to complete. */
  mayEndUndone?: string[];
  /** A condition for its jobs that are not due during the run, and that its own checks account for. */
  neverDue?: string;
  /** SQL that makes its tables. */
  setup?: string;
  /** Enqueues up to `size` jobs, and gives their number. The soak ends the transaction. */
  produce(tx: Tx, batch: Pick<Batch, "id" | "size">, random: Random): Promise<number>;
  /** Adds its handlers, in each worker process. */
  handle(worker: Worker<Tx>, db: NodePgDatabase): void;
  /** For each invariant, a query for its breaches. After the last job, none may give a row. */
  breaches(batches: Batch[]): Record<string, SQL>;
  /** The same for invariants that no query can check. It describes each breach. */
  audit?(db: NodePgDatabase): Promise<Record<string, string[]>>;
}

export function loadWorkloads(only?: string[]): Promise<Workload[]> {
  const folder = new URL("workloads/", import.meta.url);
  const files = only ?? readdirSync(folder).sort();
  return Promise.all(files.map(async (file) => (await import(`${folder}${file}`)).workload));
}

/** A condition for the jobs that have to finish before the run ends. */
export function mustFinish(workloads: Workload[]) {
  return `not (${["false", ...workloads.flatMap(({ neverDue }) => neverDue ?? [])].join(" or ")})`;
}
