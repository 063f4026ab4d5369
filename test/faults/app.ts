// The app under test, as both the tests and their worker processes see it.
import { createQueue, jobTables } from "drizzle-jobs";
import { Cache } from "drizzle-orm/cache/core";
import { integer, withReplicas } from "drizzle-orm/pg-core";
import { z } from "zod";
import * as shop from "../../examples/shop/schema.js";
import { appPool, type PooledDriver } from "../support/app-pool.js";

export interface AppOptions {
  url: string;
  driver?: PooledDriver;
  poolSize?: number;
  replicaUrl?: string;
  cache?: boolean;
  casing?: "snake_case" | "camelCase";
}

/** What each job's handler does is in worker-process.ts. */
const NAMES = [
  "credit",
  "return",
  "wait",
  "wait, then credit",
  "credit, then wait",
  "fail once",
  "swallow an error",
  "crash",
] as const;
export type JobName = (typeof NAMES)[number];

/** Caches every read and never forgets one, the worst that a cache can do to a queue. */
export class StaleCache extends Cache {
  readonly #answers = new Map<string, unknown[]>();
  strategy = () => "all" as const;
  get = async (key: string) => this.#answers.get(key);
  put = async (key: string, rows: unknown[]) => void this.#answers.set(key, rows);
  onMutate = async () => {};
}

export function openApp({ url, driver = "pg", poolSize = 4, ...options }: AppOptions) {
  const config = {
    casing: options.casing,
    cache: options.cache ? new StaleCache() : undefined,
  };
  const pool = appPool(driver, url, poolSize, config);
  const replica = options.replicaUrl
    ? appPool(driver, options.replicaUrl, poolSize, config)
    : undefined;
  const db = replica ? withReplicas(pool.db, [replica.db]) : pool.db;

  // Under `casing`, a column has no name of its own.
  const queue = createQueue(options.casing ? jobTables({ columns: { orderId: integer() } }) : shop);
  const define = (name: JobName) =>
    queue.define(name, {
      payload: z.object({ orderId: z.number() }),
      link: ({ orderId }) => ({ orderId }),
      backoff: "50ms",
    });
  const definitions = Object.fromEntries(NAMES.map((name) => [name, define(name)]));
  const end = () => Promise.all([pool.end(), replica?.end()]);
  return { db, queue, definitions, occupy: pool.occupy, end };
}
