// The statements of waiting jobs, beside many sleepers, many callers with one child each, and one caller
// with very many. The table has some 1,500 pages, so a scan of it breaks the budget of any small batch.
// Up to a hundred pages of each budget are the planner's, which looks at every empty index.

import { randomUUID } from "node:crypto";
import { sql } from "drizzle-orm";
import { expect } from "vitest";
import { jobs } from "../../examples/shop/schema.js";
import { claim } from "../../src/core/claim.js";
import { registryOf, specOf } from "../../src/core/registry.js";
import { complete } from "../../src/core/settle.js";
import type { Handle } from "../../src/db/handle.js";
import { array } from "../../src/db/params.js";
import { Pruner } from "../../src/features/retention/prune.js";
import { readChild, readChildren, readFailures } from "../../src/features/workflows/children.js";
import { reviewCallers, sweepCallers } from "../../src/features/workflows/family.js";
import { look } from "../../src/features/workflows/look.js";
import { NEVER, parkOn } from "../../src/features/workflows/parking.js";
import { poll } from "../../src/worker/poll.js";
import { range } from "../support/queue-checks.js";
import { openShop, postgresTest, type ShopDb } from "../support/shop.js";
import { JIT_ABOVE_COST, measure } from "./meter.js";

// The first id of each kind of job.
const SLEEPERS = 100_000;
const CALLERS = 200_000;
const ONLY_CHILDREN = 300_000;
const BIG_CALLER = 400_000;
const SIBLINGS = 500_000;
const DUE = 600_000;

const from = (first: number, count: number) => range(count).map((n) => first + n);

const many = (db: ShopDb, first: number, count: number, columns: string, values: string) =>
  db.execute(
    sql.raw(`insert into jobs (id, payload, ${columns}) overriding system value
      select ${first} + n, '{}', ${values} from generate_series(0, ${count - 1}) as n`),
  );

const PARKED = "name, run_at, steps, dj_waits, dj_parked";
const CALLING = `'flow', '9999-01-01', '{}', '{"a":{"kind":"call"}}', '{"calls":["a"]}'`;
const SLEEPING = `'flow', now() + interval '1 day', '{}', '{"a":{"kind":"receive"}}', '{"messages":["note"]}'`;
const CHILD = "name, dj_caller, dj_call";

async function fill(db: ShopDb) {
  await many(db, SLEEPERS, 20_000, PARKED, SLEEPING);
  await many(db, CALLERS, 4_000, PARKED, CALLING);
  await many(db, ONLY_CHILDREN, 4_000, CHILD, `'only', ${CALLERS} + n, 'a'`);
  await many(db, BIG_CALLER, 1, PARKED, CALLING);
  const done = `'sibling', ${BIG_CALLER}, 'a', 'completed', now() - n * interval '1 second'`;
  await many(db, SIBLINGS, 10_000, `${CHILD}, status, finished_at`, done);
  await many(db, SIBLINGS + 10_000, 10_000, CHILD, `'sibling', ${BIG_CALLER}, 'a'`);
  await many(db, DUE, 1_200, "name", "'flow'");
}

const analyse = (db: ShopDb) => db.execute(sql`analyze jobs`);

const STATISTICS = {
  missing: fill,
  fresh: (db: ShopDb) => fill(db).then(() => analyse(db)),
  "taken when one caller's children were all there was": async (db: ShopDb) => {
    await many(db, 1, 2_000, CHILD, `'sibling', ${BIG_CALLER}, 'a'`);
    await analyse(db);
    await db.execute(sql`delete from jobs`);
    await db.execute(sql`vacuum (truncate off) jobs`);
    await fill(db);
  },
  "taken before any job had waited": async (db: ShopDb) => {
    await many(db, 1, 2_000, "name, status, finished_at", "'old', 'completed', now()");
    await analyse(db);
    await fill(db);
  },
  "that tell of five million jobs": async (db: ShopDb) => {
    await fill(db);
    await analyse(db);
    await db.execute(sql`
      update pg_class set reltuples = 100 * reltuples
      where oid = 'jobs'::regclass or oid in (select indexrelid from pg_index where indrelid = 'jobs'::regclass)`);
  },
};

postgresTest.for(Object.entries(STATISTICS))(
  "waits and calls read little beside many parked jobs, with statistics %s",
  { timeout: 240_000 },
  async ([, prepare]) => {
    const { db, queue } = await openShop();
    await db.execute(sql`alter table jobs set (autovacuum_enabled = off)`);
    await prepare(db);
    const { tables } = registryOf("test", queue).settings;
    const [flow, only, sibling] = ["flow", "only", "sibling"].map((name) =>
      specOf("test", queue.define(name)),
    );

    const within = async <T>(
      what: string,
      budget: number,
      work: (handle: Handle) => Promise<T>,
    ) => {
      const { value, buffers, cost } = await measure(db, work);
      expect.soft(buffers, `buffers of ${what}`).toBeLessThan(budget);
      expect.soft(cost, `estimated cost of ${what}`).toBeLessThan(JIT_ABOVE_COST / 2);
      return value;
    };
    const terms = { token: randomUUID(), lease: 60_000 };
    const take = async (spec: typeof flow, size: number) => {
      const rows = await within(`a claim of ${size}`, 150 + 20 * size, (handle) =>
        claim(handle, spec, size, terms),
      );
      expect(rows).toHaveLength(size);
      return rows.map(({ id }) => ({ id, token: terms.token, result: undefined }));
    };
    // A run whose transaction has the only connection does its reads there.
    const runOn = (handle: Handle) => ({ blockingTx: handle, host: { tables } }) as never;

    await within("a poll", 170, (handle) => poll(handle, tables, ["flow", "only", "sibling"]));
    for (const size of [1, 100]) {
      const park = parkOn({ calls: ["a"], messages: ["note"] }, NEVER);
      const batch = (await take(flow, size)).map((job) => ({ ...job, ...park }));
      const { accepted } = await within(`${size} parks`, 60 + 25 * size, (handle) =>
        park.write(handle, tables, batch as never, {}),
      );
      expect(accepted).toEqual(batch.map(() => true));
    }
    const note = queue.message("note");
    expect(await within("a send", 70, (handle) => note.send(handle, SLEEPERS))).toBe(1);

    const question = (id: number) => ({ id, names: ["a", "b"], calls: ["a"] });
    const open = await within("a look at a large call", 60, (handle) =>
      look(runOn(handle), question(BIG_CALLER)),
    );
    expect(open?.calls.size).toBe(0);

    const finish = async (spec: typeof flow, size: number) => {
      const { marks } = await complete(db, tables, await take(spec, size));
      return marks.map(({ id }) => id);
    };
    for (const size of [1, 1_000]) {
      const ids = await finish(only, size);
      const woken = await within(`a review of ${size} only children`, 120 + 55 * size, (handle) =>
        reviewCallers(handle, tables, ids),
      );
      expect(woken).toMatchObject({ toClaim: ["flow"], postponed: false });
    }
    const some = await finish(sibling, 10);
    expect(
      await within("a review of 10 siblings", 380, (handle) => reviewCallers(handle, tables, some)),
    ).toMatchObject({ toClaim: [], postponed: false });

    const ended = await within("a look at a call that has ended", 100, (handle) =>
      look(runOn(handle), question(CALLERS)),
    );
    expect(ended?.calls.size).toBe(1);
    const opened = (first: number, last: number) => ({ kind: "call", ids: [[first, last]] });
    await within("reading a child", 30, (handle) =>
      readChild(runOn(handle), opened(ONLY_CHILDREN, ONLY_CHILDREN) as never),
    );
    expect(
      await within("reading a small call's failures", 30, (handle) =>
        readFailures(handle, tables, CALLERS, "a"),
      ),
    ).toEqual({ json: "{}", failed: false });
    const hundred = opened(SIBLINGS, SIBLINGS + 99) as never;
    await within("reading 100 children", 400, (handle) =>
      readChildren((work) => work(handle), sibling, hundred, { [SIBLINGS]: 1 }),
    );

    const last = BIG_CALLER - 1;
    await within("a sweep of one caller", 110, (handle) =>
      sweepCallers(handle, tables, String(last)),
    );
    await within("a sweep of 1,000", 9_000, (handle) => sweepCallers(handle, tables));
    const pruner = (handle: Handle) =>
      new Pruner(tables, [{ name: "sibling", status: "completed", keep: 0 }], {
        query: (work) => work(handle),
        onRefused: expect.unreachable,
      });
    const before = await db.$count(jobs);
    await within("a prune of kept children", 4_500, (handle) => pruner(handle).next());
    expect(await db.$count(jobs)).toBe(before);

    const among = (ids: number[]) => sql`id = any(${array("bigint", ids)}::bigint[])`;
    const changes = [
      ["a plain job", [DUE + 150], 150],
      ["a sleeper", [SLEEPERS + 1], 160],
      ["a caller", [CALLERS + 2_000], 190],
      ["1,000 plain jobs", from(DUE + 200, 1_000), 25_000],
      ["1,000 callers", from(CALLERS + 3_000, 1_000), 55_000],
    ] as const;
    for (const [what, ids, budget] of changes) {
      for (const change of ["cancel", "retry"] as const) {
        const count = await within(`a ${change} of ${what}`, budget, (handle) =>
          queue[change](handle, among([...ids])),
        );
        expect(count).toBe(ids.length);
      }
    }

    await take(flow, 5);
    // With one caller left, a sweep must not walk the sleepers that come before it. The first one here
    // clears the index of the others.
    await db.execute(sql`update jobs set dj_parked = null where id between ${CALLERS} and ${last}`);
    await sweepCallers(db, tables);
    await within("a sweep past the sleepers", 300, (handle) => sweepCallers(handle, tables));
  },
);
