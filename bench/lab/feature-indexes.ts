import { setTimeout as sleep } from "node:timers/promises";
import { getTableConfig } from "drizzle-orm/pg-core";
import { createQueue } from "../../dist/esm/index.js";
import { jobs } from "../../dist/esm/schema/stock.js";
import * as schema from "../../examples/shop/schema.js";
import { connect, disconnect } from "../systems/database.js";
import { NAME } from "./fixtures.js";
import type { Lab } from "./lab.js";
import { DATABASE, withRun } from "./run.js";

/**
 * The schema's indexes on `jobs` that are there only for features, found by a trial run: those
 * whose condition no plain job meets. `unread` leaves out the ones that the worker read even so,
 * and the unique ones, without which it refuses to start.
 */
export function featureIndexes(lab: Lab): Promise<{ all: string[]; unread: string[] }> {
  const names = getTableConfig(jobs).indexes.map(({ config }) => config.name);
  return withRun(lab, "ours", { settings: { enable_seqscan: "off" } }, async (run) => {
    await run.enqueue(run.payloads(1000));
    // Unlike a short `start()`, `drain()` is sure to do each of the worker's periodic tasks.
    const db = connect(run.place.postgres);
    const queue = createQueue(schema);
    await queue
      .worker(db)
      .handle(queue.define(NAME), () => {})
      .drain();
    await disconnect(db);
    await sleep(1000); // connections report their index scans as they close
    const indexes = await lab.query(
      `select indexrelname as name, pg_get_expr(indpred, indrelid) as condition,
         idx_scan > 0 or indisunique as read
       from pg_stat_user_indexes join pg_index using (indexrelid)
       where indexrelname = any('{${names}}') and indpred is not null`,
      DATABASE,
    );

    // Beside the completed jobs, one that is pending and one that is running.
    await run.enqueue(run.payloads(2));
    await lab.query(
      "update jobs set status = 'processing' where id = (select max(id) from jobs)",
      DATABASE,
    );
    const empty = [];
    for (const index of indexes) {
      const held = await lab.query(`select from jobs where ${index.condition} limit 1`, DATABASE);
      if (held.length === 0) empty.push(index);
    }
    const all = empty.map(({ name }) => name);
    const unread = empty.filter(({ read }) => !read).map(({ name }) => name);
    console.error(`  dropping ${all.join(", ")}; for the drain, only ${unread.join(", ")}`);
    return { all, unread };
  });
}
