// A statement's work must follow the size of its batch, not of the table, whatever the planner
// believes. The table has some 4,000 pages, so a scan of it or of a large index breaks a budget.
// The budgets leave room for a few dead row versions, which another test's open transaction can keep.

import { randomUUID } from "node:crypto";
import { eq, sql } from "drizzle-orm";
import { expect } from "vitest";
import { jobs } from "../../examples/shop/schema.js";
import { claim } from "../../src/core/claim/claim.js";
import { claimByIds } from "../../src/core/claim/claim-by-id.js";
import { createClaimer } from "../../src/core/claim/claimer.js";
import { peek } from "../../src/core/claim/peek.js";
import { makeReady } from "../../src/core/claim/ready.js";
import { registryOf, specOf } from "../../src/core/define/registry.js";
import type { Spec } from "../../src/core/hooks.js";
import { findExpired, recover } from "../../src/core/recover.js";
import { reviewAll } from "../../src/core/review/backlog.js";
import { inspect } from "../../src/core/settle/fence.js";
import { complete, fail, release, renew } from "../../src/core/settle/settle.js";
import type { Handle } from "../../src/db/handle.js";
import { readPayloads, SEEN } from "../../src/features/batches/candidates.js";
import { parents } from "../../src/features/dependencies/parents.js";
import { markOrphans } from "../../src/features/dependencies/review-children.js";
import { markStrandedKeys } from "../../src/features/fifo/review.js";
import { Pruner } from "../../src/features/retention/prune.js";
import { Progress } from "../../src/features/workflows/steps/progress.js";
import { writeLogs } from "../../src/features/workflows/storage/log-table.js";
import { poll } from "../../src/worker/polling/poll.js";
import { prune } from "../support/internals.js";
import { range } from "../support/queue-checks.js";
import { openShop, postgresTest, type ShopDb } from "../support/shop.js";
import { completeAndClaimNext, completeAndFreeChild } from "../support/successors.js";
import { databaseOn, JIT_ABOVE_COST, keepPlans, logWrite, measure, unprepared } from "./meter.js";

const EACH = 30_000;

async function fill(db: ShopDb) {
  const many = (columns: string, values: string) =>
    db.execute(
      sql.raw(`insert into jobs (payload, ${columns})
      select '{}', ${values} from generate_series(1, ${EACH}) as n`),
    );
  await many("name, status, finished_at", "'mail', 'completed', now() - interval '1 day'");
  await many("name, priority, run_at", "'mail', n % 3, now() + interval '1 day'");
  await many("name, unique_key", "'other', n");
  await many("name, status, fifo_key", "'other', 'waiting', 'long line'");
  await many("name, limit_key", "'limited', 'big tenant'");
  await many("name", "'mail'");
}

const analyse = (db: ShopDb) => db.execute(sql`analyze jobs`);

const STATISTICS = {
  missing: fill,
  fresh: (db: ShopDb) => fill(db).then(() => analyse(db)),
  "taken when the table had one row": async (db: ShopDb) => {
    await db.insert(jobs).values({ name: "first", payload: {} });
    await analyse(db);
    await fill(db);
  },
  "taken when only a few jobs were pending": async (db: ShopDb) => {
    await db.execute(sql`insert into jobs (name, payload, status, priority, limit_key)
      select 'mail', '{}', case when n % 200 = 0 then 'pending' else 'completed' end, n % 3, n % 7
      from generate_series(1, 5000) as n`);
    await analyse(db);
    await db.execute(sql`delete from jobs`);
    await db.execute(sql`vacuum (truncate off) jobs`);
    await fill(db);
  },
  "taken when every job had finished": async (db: ShopDb) => {
    await db.execute(sql`insert into jobs (name, payload, status, finished_at)
      select 'old', '{}', 'completed', now() from generate_series(1, 5000)`);
    await analyse(db);
    await fill(db);
  },
  "and plans from when the tables were empty": (db: ShopDb) => keepPlans(db).then(() => fill(db)),
};

postgresTest.for(Object.entries(STATISTICS))(
  "each statement reads little beside a large table, with statistics %s",
  { timeout: 240_000 },
  async ([, prepare]) => {
    const { db, queue } = await openShop();
    await db.execute(sql`alter table jobs set (autovacuum_enabled = off)`);
    await prepare(db);
    const { tables } = registryOf("test", queue).settings;

    const within = async <T>(
      what: string,
      budget: number,
      work: (handle: Handle) => Promise<T>,
    ) => {
      const { value, buffers, cost } = await measure(db, work);
      expect.soft(buffers, `buffers of ${what}`).toBeLessThan(budget);
      expect.soft(cost, `estimated cost of ${what}`).toBeLessThan(JIT_ABOVE_COST);
      return value;
    };
    const token = randomUUID();
    const terms = {
      token,
      lease: 60_000,
      worker: { prefetch: true, payloadCap: 1e6, avoidLosses: 2 },
    };
    const step = queue.define("step");
    const specs: Record<string, Spec> = {
      mail: specOf("test", queue.define("mail")),
      step: specOf("test", step),
    };
    const take = async (name: string, size: number, lease = terms.lease) => {
      const rows = await within(`a claim of ${size}`, 100 + 20 * size, (handle) =>
        claim(handle, specs[name], size, { ...terms, lease }),
      );
      expect(rows).toHaveLength(size);
      return rows.map(({ id }) => ({ id, token, result: undefined }));
    };

    const names = ["mail", "other", ...Array.from({ length: 98 }, (_, n) => `idle-${n}`)];
    await within("a poll of 100 names", 1_300, (handle) => poll(handle, tables, names));
    await within("making no job ready", 40, (handle) => makeReady(handle, tables, "mail"));

    const five = await take("mail", 5);
    const started = five.map((job) => ({ ...job, lease: 60_000, started: true }));
    await within("a renewal", 130, (handle) => renew(handle, tables, started));
    await within("an inspection", 50, (handle) => inspect(handle, tables, five));
    await within("one completion", 60, (handle) => complete(handle, tables, [five[0]]));
    const error = { name: "Error", message: "No" };
    const failure = { ...five[1], how: "threw" as const, error, retryIn: 60_000 };
    await within("a failure", 80, (handle) => fail(handle, tables, [failure]));
    await within("a release", 60, (handle) => release(handle, tables, [{ ...five[2], snooze: 1 }]));

    const hundred = await take("mail", 100);
    const completed = await within("100 completions", 2_200, (handle) =>
      complete(handle, tables, hundred),
    );
    expect(completed.accepted).toEqual(Array(100).fill(true));
    const thousand = await take("mail", 1_000);
    await within("1,000 completions", 22_000, (handle) => complete(handle, tables, thousand));

    const { due } = await within("a look ahead", 120, (handle) =>
      peek(handle, specs.mail, { size: 20, terms, columns: SEEN }),
    );
    const ids = due.map(({ id }) => id);
    const payloads = await within("reading payloads", 120, (handle) =>
      readPayloads(handle, specs.mail, ids, true),
    );
    expect(payloads).toHaveLength(20);
    for (const onLock of ["skip", "wait"] as const) {
      const chosen = await within(`a claim by ids that may ${onLock}`, 300, (handle) =>
        claimByIds(handle, specs.mail, ids.splice(0, 10), terms, onLock),
      );
      expect(chosen).toHaveLength(10);
    }

    const noting = await take("mail", 10);
    for (const some of [noting.slice(0, 1), noting]) {
      const writes = some.map((job) => logWrite(job, `of ${some.length}`, {}, { touches: true }));
      const { accepted } = await within("first steps", 50 + 35 * some.length, (handle) =>
        writeLogs(handle, tables, writes, { alone: true }),
      );
      expect(accepted).toEqual(some.map(() => true));

      // Runs of one name share a statement.
      await within("progress", 30 + 25 * some.length, (handle) => {
        const host = { tables, database: databaseOn(handle) };
        const run = (job) => ({ host, job: { ...job, spec: specs.mail }, track: (task) => task });
        return Promise.all(some.map((job) => new Progress(run(job) as never).save(some.length)));
      });
      expect(await db.$count(jobs, eq(jobs.progress, some.length))).toBe(some.length);
    }

    await take("mail", 3, 0);
    const expired = await within("finding leases", 100, (handle) =>
      findExpired(handle, tables, names),
    );
    expect(
      await within("a recovery", 120, (handle) => recover(handle, tables, expired, [specs.mail])),
    ).toHaveLength(3);

    const rules = (keep: number) => [{ name: "mail", status: "completed" as const, keep }];
    expect(await within("an idle prune", 40, (handle) => prune(handle, tables, rules(1e9)))).toBe(
      0,
    );
    const pruner = (handle: Handle) =>
      new Pruner(tables, rules(1e6), {
        query: (work) => work(handle),
        onRefused: expect.unreachable,
      });
    const before = await db.$count(jobs);
    // Each deleted job is looked up by the foreign keys of steps and messages too.
    await within(
      "a prune",
      32_000,
      unprepared((handle) => pruner(handle).next()),
    );
    expect(before - (await db.$count(jobs))).toBe(1_000);

    const [first] = await within("an enqueue with keys", 100, (handle) =>
      step.enqueueMany(handle, [1, 2], (n) => ({ fifoKey: "short line", uniqueKey: `${n}` })),
    );
    await within("an enqueue with a parent", 60, (handle) =>
      step.enqueue(handle, 3, { dependsOn: [first.id] }),
    );
    await step.enqueue(db, 4, { fifoKey: "short line" });
    const pendingSteps = () => db.$count(jobs, sql`name = 'step' and status = 'pending'`);
    await within("the reviews", 320, (handle) => reviewAll(handle, tables));
    expect(await pendingSteps()).toBe(1);
    const head = await take("step", 1);
    const passed = await within("passing a key on", 130, (handle) =>
      completeAndClaimNext(handle, specs.step, head, terms),
    );
    expect(passed.rows).toHaveLength(1);
    await within("freeing a child", 300, (handle) => reviewAll(handle, tables));
    expect(await pendingSteps()).toBe(1);

    const follower = queue.define("follower");
    for (const { id } of noting) await follower.enqueue(db, null, { dependsOn: [id] });
    await reviewAll(db, tables);
    for (const some of [noting.slice(0, 1), noting.slice(1)]) {
      const freed = await within("completing parents", 40 + 60 * some.length, (handle) =>
        completeAndFreeChild(handle, tables, some),
      );
      expect(freed).toMatchObject({ toReview: [], toClaim: ["follower"] });
    }
    const other = queue.define("other");
    await within("an enqueue with a new key", 40, (handle) =>
      other.enqueue(handle, null, { uniqueKey: "new" }),
    );
    await within("an enqueue of a duplicate", 60, (handle) =>
      other.enqueue(handle, null, { uniqueKey: "new" }),
    );
    await within("an enqueue of 15,000 keys", 300_000, (handle) =>
      other.enqueueMany(handle, range(15_000), (n) => ({ uniqueKey: `bulk ${n}` })),
    );

    await within("a sweep of lines", 100, (handle) => markStrandedKeys(handle, tables));
    await within("a sweep of parents", 60, (handle) => markOrphans(handle, tables));

    const risky = queue.define("risky", { maxLostWorkers: 1, onFailed: follower });
    specs.risky = specOf("test", risky);
    const [parent] = await risky.enqueueMany(db, range(104));
    const policies = ["wait", "run", "cancel"] as const;
    await follower.enqueueMany(db, range(30), (n) => ({
      dependsOn: [parent.id],
      onParentFailure: policies[n % 3],
    }));
    await reviewAll(db, tables);
    for (const size of [1, 100]) {
      const last = (await take("risky", size)).map((job) => ({
        ...failure,
        ...job,
        retryIn: null,
      }));
      const failed = await within(`${size} failures with followers`, 60 + 50 * size, (handle) =>
        fail(handle, tables, last),
      );
      expect(failed.toClaim).toEqual(["follower"]);
    }
    await within("the reviews of a failed parent", 2_000, (handle) => reviewAll(handle, tables));
    expect(await db.$count(jobs, eq(jobs.status, "cancelled"))).toBe(10);
    await within("a sweep past a failed parent", 120, (handle) => markOrphans(handle, tables));
    const [child] = await db.select().from(jobs).where(eq(jobs.blockedBy, parent.id)).limit(1);
    const read = await within("reading a failed parent", 30, (handle) =>
      parents({ host: { tables }, job: child, read: (work) => work(handle) } as never),
    );
    expect(read).toMatchObject([{ status: "failed", error }]);
    const lost = (await take("risky", 3, 0)).map(({ id }) => id);
    expect(
      await within("a recovery with followers", 240, (handle) =>
        recover(handle, tables, lost, [specs.risky]),
      ),
    ).toMatchObject(lost.map(() => ({ status: "failed" })));

    const limited = queue.define<string>("limited", {
      keyLimit: { key: (key) => key, concurrency: 2 },
    });
    await limited.enqueue(db, "small tenant");
    const claimer = createClaimer(specOf("test", limited));
    const { rows } = await within("a claim under limits", 250, (handle) =>
      claimer.claim(handle, 10, { ...terms, worker: { ...terms.worker, prefetch: false } }),
    );
    expect(rows).toHaveLength(3);

    await within("an order's history", 10, (handle) =>
      Promise.resolve(handle.execute(sql`select * from ${jobs} where ${eq(jobs.orderId, 42)}`)),
    );
    await within("a cancel by id", 40, (handle) => queue.cancel(handle, five[3].id));
    await within("a cancel by order", 20, (handle) => queue.cancel(handle, eq(jobs.orderId, 42)));
    await within("a retry by id", 110, (handle) => queue.retry(handle, five[3].id));
  },
);
