import { type SQL, sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import pg from "pg";
import { expect, onTestFinished } from "vitest";
import { preparing } from "../../src/db/drivers/pg-prepared.js";
import { type Handle, onClient } from "../../src/db/handle.js";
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

/** The values that a locking query computes once inside a subquery. src/db/sql/planner.ts says why none may. */
function* unsafeToRecheck(node, within: "nothing" | "lock" | "subquery" = "nothing") {
  const role = node["Parent Relationship"];
  const isValue = node["Node Type"] === "Result" && /^'.*'::/s.test(node.Output?.[0]);
  if (role === "InitPlan" && within === "subquery" && isValue) yield node.Output[0];
  if (role === "InitPlan" && within === "lock") within = "nothing";
  if (role === "SubPlan" && within === "lock") within = "subquery";
  if (node["Node Type"] === "LockRows") within = "lock";
  for (const child of node.Plans ?? []) yield* unsafeToRecheck(child, within);
}

const measuredByFile = new Map<unknown, Map<string, SQL>>();

/** By its text, each statement that the running test file has measured so far. */
function measured() {
  const { testPath } = expect.getState();
  if (!measuredByFile.has(testPath)) measuredByFile.set(testPath, new Map());
  return measuredByFile.get(testPath) as Map<string, SQL>;
}

const neverPrepared = new WeakSet<object>();
const keepers = new WeakMap<ShopDb, { plain: ShopDb; prepared: Handle }>();

/**
 * Prepares those statements as a worker would, while the tables are nearly empty and known to be so. `measure` then
 * runs them with these plans. So this has to come after a test that has measured the same statements.
 */
export async function keepPlans(db: ShopDb) {
  expect(measured().size).toBeGreaterThan(0);
  await db.execute("insert into jobs (name, payload) values ('first', '{}')");
  await db.execute(`analyze ${TABLES}; delete from jobs`);
  const client = new pg.Client(db.$client.options).on("error", () => {});
  await client.connect();
  onTestFinished(() => client.end());
  const plain = drizzle(client);
  const prepared = onClient(plain, preparing(client));
  for (const statement of measured().values()) {
    // A slow first run would be planned again, and some statements refuse to run on no rows.
    for (const _ of [1, 2]) {
      await client.query("begin");
      await prepared.execute(statement).then(undefined, () => {});
      await client.query("rollback");
    }
  }
  await client.query("select setval('jobs_id_seq', 1, false)");
  keepers.set(db, { plain, prepared });
}

/** Marks work whose statements no worker prepares. */
export function unprepared<Work extends object>(work: Work) {
  neverPrepared.add(work);
  return work;
}

/** Stands in for a worker's ways to the database. */
export const databaseOn = (handle: Handle) => ({
  prepared: (work) => work,
  withoutWaiting: (work) => work(handle),
});

/** Runs the library's statements, and gives the buffers they touched and their highest estimate. */
export function measure<T>(db: ShopDb, work: (handle: Handle) => Promise<T>) {
  const keeper = neverPrepared.has(work) ? undefined : keepers.get(db);
  return (keeper?.plain ?? db).transaction(async (tx) => {
    let cost = 0;
    let buffers = 0;
    const handle = {
      select: tx.select.bind(tx),
      async execute(statement: SQL) {
        const { sql: text, params } = tx.dialect.sqlToQuery(statement.getSQL());
        // A bulk insert would leave the tables large, even if it is rolled back.
        if (!/^\s*(with .*)?insert into "jobs".*unnest/s.test(text))
          measured().set(text, statement);
        if (!keeper) {
          const { rows } = await tx.session.client.query(
            `explain (verbose, format json) ${text}`,
            params,
          );
          const [{ Plan }] = rows[0]["QUERY PLAN"] as { Plan: { "Total Cost": number } }[];
          cost = Math.max(cost, Plan["Total Cost"]);
          expect([...unsafeToRecheck(Plan)]).toEqual([]);
        }

        const before = await buffersSoFar(tx);
        const result = await (keeper?.prepared ?? tx).execute(statement);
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
    exclusiveTx: handle,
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
