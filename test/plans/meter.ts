import { type SQL, sql } from "drizzle-orm";
import { expect } from "vitest";
import type { Handle } from "../../src/db/handle.js";
import type { LogWrite } from "../../src/features/workflows/storage/log-table.js";
import type { ShopDb } from "../support/shop.js";

/** Postgres compiles a statement whose estimated cost is above this, which takes many milliseconds. */
export const JIT_ABOVE_COST = 100_000;

/** The tables whose pages count. */
export const TABLES = ["jobs", "job_steps", "job_messages", "job_chunks", "job_parks"];

/** The sum of one of Postgres's counters over those tables and their indexes. */
export async function sumOf(db: Pick<ShopDb, "execute">, counter: string) {
  const { rows } = await db.execute<{ sum: number }>(sql`
    with counted as (select oid from pg_class where relname in ${TABLES} and pg_table_is_visible(oid))
    select sum(${sql.identifier(counter)}(oid))::int
    from (
      select oid from counted
      union all select indexrelid from pg_index where indrelid in (select oid from counted)
    ) as relation(oid)`);
  return rows[0].sum;
}

/** How many of their pages this transaction has touched. */
export const buffersSoFar = (tx: Pick<ShopDb, "execute">) =>
  sumOf(tx, "pg_stat_get_xact_blocks_fetched");

/** The values that a locking query computes once inside a subquery. src/db/planner.ts says why none may. */
function* unsafeToRecheck(node, within: "nothing" | "lock" | "subquery" = "nothing") {
  const role = node["Parent Relationship"];
  const isValue = node["Node Type"] === "Result" && /^'.*'::/s.test(node.Output?.[0]);
  if (role === "InitPlan" && within === "subquery" && isValue) yield node.Output[0];
  if (role === "InitPlan" && within === "lock") within = "nothing";
  if (role === "SubPlan" && within === "lock") within = "subquery";
  if (node["Node Type"] === "LockRows") within = "lock";
  for (const child of node.Plans ?? []) yield* unsafeToRecheck(child, within);
}

/** Runs the library's statements, and gives the buffers they touched and their highest estimate. */
export function measure<T>(db: ShopDb, work: (handle: Handle) => Promise<T>) {
  return db.transaction(async (tx) => {
    let cost = 0;
    let buffers = 0;
    const handle = {
      select: tx.select.bind(tx),
      async execute(statement: SQL) {
        const { rows } = await tx.execute(sql`explain (verbose, format json) ${statement}`);
        const [{ Plan }] = rows[0]["QUERY PLAN"] as { Plan: { "Total Cost": number } }[];
        cost = Math.max(cost, Plan["Total Cost"]);
        expect([...unsafeToRecheck(Plan)]).toEqual([]);

        const before = await buffersSoFar(tx);
        const result = await tx.execute(statement);
        buffers += (await buffersSoFar(tx)) - before;
        return result;
      },
    };
    return { value: await work(handle), buffers, cost };
  });
}

/** Gives a function that runs statements, and expects them to stay below this many buffers and to need no JIT. */
export const budgets =
  (db: ShopDb) =>
  async <T>(what: string, budget: number, work: (handle: Handle) => Promise<T>) => {
    const { value, buffers, cost } = await measure(db, work);
    expect.soft(buffers, `buffers of ${what}`).toBeLessThan(budget);
    expect.soft(cost, `estimated cost of ${what}`).toBeLessThan(JIT_ABOVE_COST / 2);
    return value;
  };

/** A run whose transaction has the only connection sends its statements there. */
export const runOn = (handle: Handle, tables: object, job?: object) =>
  ({
    blockingTx: handle,
    host: { tables },
    job,
    read: (work) => work(handle),
  }) as never;

/** The write of one finished step, or of whatever `entry` makes of it. */
export const logWrite = (job: object, name: string, entry = {}, write = {}) =>
  ({
    job,
    entries: [
      {
        ...{ name, try: 1, kind: "step", status: "completed", value: "1", kept: false, attempt: 1 },
        ...{ details: {}, callOrder: 1, outcomeOrder: 2, revision: 1, finishedAt: 1, ...entry },
      },
    ],
    ...{ takes: [], touches: false, progresses: true, ...write },
  }) as LogWrite;
