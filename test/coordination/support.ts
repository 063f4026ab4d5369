import type { Definition, Queue } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import pg from "pg";
import { expect, onTestFinished } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { registryOf } from "../../src/core/define/registry.js";
import { Pruner } from "../../src/features/retention/prune.js";
import { eventually } from "../support/events.js";
import { launch } from "../support/processes.js";
import { range } from "../support/queue-checks.js";
import type { ShopDb } from "../support/shop.js";

const { jobs } = schema;

export const jobRow = async (db: ShopDb, id: number) =>
  (await db.select().from(jobs).where(eq(jobs.id, id)))[0];

export const unfinished = (db: ShopDb) => db.$count(jobs, sql`finished_at is null`);

export const allFinished = (db: ShopDb) =>
  eventually(async () => expect(await unfinished(db)).toBe(0));

export const claimedPayloads = async (definition: Definition, db: ShopDb, limit = 100) =>
  (await definition.claim(db, { limit })).map((job) => job.payload);

/** Stops a queue's clock at `time`. The function that it returns moves the clock. */
export function setClock(queue: Queue, time: string | number) {
  const { tables } = registryOf("setClock", queue).settings;
  const move = (to: string | number) => {
    tables.now = sql`${new Date(to).toISOString()}::text::timestamptz`;
    tables.begun = tables.now;
  };
  move(time);
  return move;
}

/** An open transaction on a connection of its own, which the test ends when it likes. */
export async function begin(url: string) {
  const client = new pg.Client(url).on("error", () => {});
  await client.connect();
  onTestFinished(() => client.end());
  await client.query("begin");
  return {
    tx: drizzle(client, { schema }),
    // Postgres answers the COMMIT of a failed transaction with ROLLBACK.
    commit: async () => expect((await client.query("commit")).command).toBe("COMMIT"),
    rollback: () => client.query("rollback"),
  };
}

export const someoneWaitsForLock = (db: ShopDb, count = 1) =>
  eventually(async () => {
    const { rows } = await db.execute(sql`
      select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'`);
    expect(rows).toHaveLength(count);
  });

/** How many pages of the queue's tables and indexes `work` reads. */
export async function pagesRead(url: string, work: (tx: ShopDb) => Promise<unknown>) {
  const { tx, commit } = await begin(url);
  const read = async () => {
    const { rows } = await tx.execute(sql`
      select sum(pg_stat_get_xact_blocks_fetched(oid))::int as pages
      from pg_class where relname like 'job%'`);
    return rows[0].pages as number;
  };
  const before = await read();
  await work(tx);
  const pages = (await read()) - before;
  await commit();
  return pages;
}

/** One pass of retention on this handle. It gives the number of jobs that went. */
export async function prune(db, tables, rules) {
  let deleted = 0;
  const counting = {
    async execute(statement) {
      const result = await db.execute(statement);
      const [{ json }] = result.rows;
      if (/^\d+$/.test(json)) deleted += Number(json);
      return result;
    },
  };
  const onRefused = (error) => expect.unreachable(String(error));
  const pruner = new Pruner(tables, rules, { query: (work) => work(counting), onRefused });
  while (await pruner.next());
  return deleted;
}

/** One run of a handler in programs/worker.ts, timed by the database. */
export interface Run {
  id: number;
  name: string;
  payload: { n?: number; tenant?: string };
  claimed: number;
  started: number;
  ended: number;
}

/** Starts processes of programs/worker.ts. `define` has each name's options. */
export async function launchWorkers(count: number, url: string, define: object, worker = {}) {
  const program = new URL("programs/worker.ts", import.meta.url);
  const children = range(count).map(() => launch(program, { url, define, worker }));
  await Promise.all(children.map((child) => child.message("ready")));
  const runs = () =>
    (children.flatMap((child) => child.messages("ran")) as unknown as Run[]).sort(
      (a, b) => a.started - b.started,
    );
  return {
    children,
    output: () => children.map((child) => child.output).join(""),
    /** All the runs so far in the order of their starts, once there are `count`. */
    async runs(count: number) {
      await eventually(() => expect(runs().length).toBeGreaterThanOrEqual(count));
      return runs();
    },
  };
}

export const mostAtOnce = (runs: Run[]) =>
  Math.max(
    ...runs.map(
      ({ started }) => runs.filter((run) => run.started <= started && started < run.ended).length,
    ),
  );

export const mostClaimedIn = (period: number, runs: Run[]) =>
  Math.max(
    ...runs.map(
      ({ claimed }) =>
        runs.filter((run) => run.claimed >= claimed && run.claimed < claimed + period).length,
    ),
  );
