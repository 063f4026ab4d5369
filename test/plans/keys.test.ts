// A send, a cancel and a retry by each of the queue's own keys, beside much history and a long backlog.
import { and, eq, gt, inArray, isNotNull, isNull, ne, not, or, sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { jobs } from "../../examples/shop/schema.js";
import { eventually } from "../support/events.js";
import { openShop, postgresTest } from "../support/shop.js";
import { budgets } from "./meter.js";

const COLUMNS =
  "name, payload, status, finished_at, unique_key, fifo_key, limit_key, order_id, dj_caller, tick_at";

/** `n` numbers the rows. Every hundredth belongs to a schedule. */
const rows = (count: number, name: string, status: string, keys: string) => `
  insert into jobs (${COLUMNS})
  select ${name}, '{}', ${status}, case when ${status} in ('completed', 'failed', 'cancelled') then now() end,
    ${keys}, 2 + n % 1000, 1000000 + n, case when n % 100 = 0 then now() end
  from generate_series(1, ${count}) as n;`;

const ORDERS = `
  alter table jobs set (autovacuum_enabled = off);
  insert into orders (customer, total_cents) select 'Ada', 1 from generate_series(1, 1001);`;
const HISTORY =
  rows(
    200_000,
    "case when n % 2 = 0 then 'task' else 'report' end",
    "'completed'",
    "n, n, n % 500",
  ) + rows(50, "'task'", "'failed'", "'f' || n, 'f' || n, n");
const BACKLOG = rows(60_000, "'task'", "'pending'", "'b' || n, null, n % 500");
const FAILURES = rows(20_000, "'flaky'", "'failed'", "n, null, n % 500");
const HOLDERS = rows(30_000, "'task'", "'pending'", "null, 'b' || n, null");
const LINES = rows(60_000, "'task'", "'waiting'", "'w' || n, 'b' || n % 100, null");

const own = (name: string) => `
  insert into jobs (${COLUMNS}) values ('${name}', '{}', 'pending', null, 'own', 'own', 'own', 1, 999999, now())`;

const task = eq(jobs.name, "task");
const KEYS = {
  "name and uniqueKey": and(task, eq(jobs.uniqueKey, "own")),
  "the same in plain SQL": sql`name = 'task' and unique_key in ('own', 'id')`,
  fifoKey: eq(jobs.fifoKey, "own"),
  "name and fifoKey": and(task, eq(jobs.fifoKey, "own")),
  "a link": eq(jobs.orderId, 1),
  "name and a link": and(task, eq(jobs.orderId, 1)),
  caller: eq(jobs.djCaller, 999_999),
};
/** These read every waiting job too, since no index has those by name or by limit key. */
const WIDER_KEYS = {
  limitKey: eq(jobs.limitKey, "own"),
  "name and limitKey": and(task, eq(jobs.limitKey, "own")),
};
const SCHEDULE = and(eq(jobs.name, "report"), isNotNull(jobs.tickAt));

postgresTest.for(["missing", "stale", "fresh"])(
  "each key is found through an index, with statistics %s",
  { timeout: 240_000 },
  async (statistics) => {
    const { db, queue } = await openShop();
    const note = queue.message("note");
    async function check(beside: string, keys: object, name = "task", budget = 300) {
      for (const [key, which] of Object.entries(keys)) {
        await db.execute(own(name));
        const within = async (what: string, change) => {
          const count = await budgets(db)(`${what} by ${key}, beside ${beside}`, budget, change);
          expect.soft(count, `${what} by ${key}`).toBe(1);
        };
        await within("a send", (tx) => note.send(tx, which, null));
        await within("a cancel", (tx) => queue.cancel(tx, which));
        // A retry reads all failed and cancelled jobs of the name.
        if (name !== "flaky") await within("a retry", (tx) => queue.retry(tx, which));
        await db.delete(jobs).where(eq(jobs.orderId, 1));
      }
    }
    async function grow(statement: string) {
      await db.execute(statement);
      if (statistics === "fresh") await db.execute("analyze jobs");
    }

    await db.execute(ORDERS + HISTORY);
    if (statistics !== "missing") await db.execute("analyze");
    await check("history", { ...KEYS, ...WIDER_KEYS, uniqueKey: eq(jobs.uniqueKey, "own") });
    await grow(BACKLOG);
    await check("a backlog", { ...KEYS, ...WIDER_KEYS });
    await check("a backlog", { "a schedule": SCHEDULE }, "report");
    await grow(LINES);
    await check("long lines", KEYS);

    // A cancel looks for a job that blocks a `fifoKey` among the failed jobs or the keys' holders.
    await grow(FAILURES);
    const flaky = and(eq(jobs.name, "flaky"), eq(jobs.uniqueKey, "own"));
    await check("failures", { "name and uniqueKey": flaky, fifoKey: KEYS.fifoKey }, "flaky", 600);
    await grow(HOLDERS);
    // Only statistics can tell Postgres which of the two are fewer.
    await db.execute("analyze jobs");
    const { fifoKey: _withNoName, ...others } = KEYS;
    await check("many holders", others);
  },
);

test("the spelling for an index changes no result", async () => {
  const { db, queue } = await openShop();
  // Every state with every mix of keys. The second state is that of a job that was retried by hand.
  await db.execute(`
    insert into jobs (name, payload, status, finished_at, block_on_failure, unique_key, fifo_key, limit_key, blocked_by)
    select 'name ' || place || mix % 2, '{}', status, case when finished then now() end, blocks and mix & 2 > 0,
      case when mix & 1 > 0 then place || '.' || mix end, case when mix & 2 > 0 then place || '.' || mix end,
      case when mix & 4 > 0 then 'key' end, case when status = 'waiting' and mix & 2 = 0 then 1 end
    from generate_series(0, 7) as mix, (values
      (1, 'pending', false, false), (2, 'pending', true, false), (3, 'processing', false, false),
      (4, 'waiting', false, false), (5, 'completed', true, false), (6, 'cancelled', true, false),
      (7, 'failed', true, false), (8, 'failed', true, true)
    ) as state(place, status, finished, blocks)`);
  const note = queue.message("note");
  const changes = [queue.cancel, queue.retry, (tx, which) => note.send(tx, which, null)];
  const conditions = [jobs.uniqueKey, jobs.fifoKey, jobs.limitKey, jobs.name].flatMap((key) => [
    or(isNull(key), isNotNull(key)),
    and(ne(jobs.name, "name 10"), not(inArray(key, ["1.3"]))),
  ]);
  for (const change of changes) {
    const count = (which) =>
      db.transaction(async (tx) => Promise.reject(await change(tx, which))).catch((it) => it);
    for (const condition of conditions) {
      // A condition that names the id is left as it is.
      const plain = await count(and(condition, gt(jobs.id, 0)));
      expect(plain).toBeGreaterThan(0);
      expect(await count(condition)).toBe(plain);
    }
  }
});

postgresTest("a cancel by limitKey takes a job that becomes pending while it waits", async () => {
  const { db, queue } = await openShop();
  await db.execute(
    "insert into jobs (name, payload, status, limit_key) values ('task', '1', 'processing', 'own')",
  );
  let cancelled: Promise<number>;
  await db.transaction(async (tx) => {
    await tx.update(jobs).set({ status: "pending" });
    cancelled = queue.cancel(db, eq(jobs.limitKey, "own"));
    const waiting =
      "select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";
    await eventually(async () => expect((await db.execute(waiting)).rowCount).toBe(1));
  });
  expect(await cancelled).toBe(1);
});
