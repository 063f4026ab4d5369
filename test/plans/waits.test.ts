// The statements of waiting jobs, beside many sleepers, many callers with one child each, one caller with
// very many, and one job with a long log. The tables of jobs, steps and messages have 1,000 pages or more
// each, so a scan of one breaks the budget of any small batch.
// Up to a hundred pages of each budget are the planner's, which looks at every empty index.

import { randomUUID } from "node:crypto";
import { createQueue, jobTables } from "drizzle-jobs";
import { createAdmin } from "drizzle-jobs/admin";
import { eq, sql } from "drizzle-orm";
import { integer } from "drizzle-orm/pg-core";
import { expect } from "vitest";
import { jobMessages, jobParks, jobSteps, jobs, orders } from "../../examples/shop/schema.js";
import { claim } from "../../src/core/claim/claim.js";
import { claimByIds } from "../../src/core/claim/claim-by-id.js";
import { registryOf, specOf } from "../../src/core/define/registry.js";
import { complete } from "../../src/core/settle/settle.js";
import { completeAndFree } from "../../src/core/settle/successors.js";
import type { Handle } from "../../src/db/handle.js";
import { array } from "../../src/db/sql/params.js";
import { Pruner } from "../../src/features/retention/prune.js";
import { holdersAbove, refuseCircle } from "../../src/features/workflows/children/circles.js";
import {
  rewatchCalls,
  spotCheckCallers,
} from "../../src/features/workflows/children/deleted-children.js";
import { readChild, readChildren } from "../../src/features/workflows/children/read.js";
import { readResults, reportResults } from "../../src/features/workflows/children/saved-results.js";
import { parkedCaller, reviewCallers } from "../../src/features/workflows/children/wake-caller.js";
import { readDetails, readLog, writeLogs } from "../../src/features/workflows/storage/log-table.js";
import { look } from "../../src/features/workflows/storage/look.js";
import { moveOldSteps } from "../../src/features/workflows/storage/older-formats.js";
import { parkOn } from "../../src/features/workflows/storage/parking.js";
import { expectWakeUps, takeReadAhead } from "../../src/features/workflows/storage/read-ahead.js";
import { recentParks, recentParkTerms } from "../../src/features/workflows/storage/recent-parks.js";
import { NEVER } from "../../src/schema/types.js";
import { poll } from "../../src/worker/polling/poll.js";
import { range } from "../support/queue-checks.js";
import { openShop, postgresTest, type ShopDb } from "../support/shop.js";
import { budgets, databaseOn, keepPlans, logWrite, runOn, TABLES, unprepared } from "./meter.js";

// The first id of each kind of job.
const SLEEPERS = 100_000;
const CALLERS = 200_000;
const ONLY_CHILDREN = 300_000;
const BIG_CALLER = 400_000;
const SIBLINGS = 500_000;
const DUE = 600_000;
const LONG_LOG = 700_000;
const OLD_SLEEPERS = 800_000;

const from = (first: number, count: number) => range(count).map((n) => first + n);

const many = (db: ShopDb, first: number, count: number, columns: string, values: string) =>
  db.execute(
    sql.raw(`insert into jobs (id, payload, ${columns}) overriding system value
      select ${first} + n, '{}', ${values} from generate_series(0, ${count - 1}) as n`),
  );

const IN_ROWS = `'{"timeout":[]}', '{}'`;
const PARKED = "name, run_at, dj_options, dj_waits, dj_parked";
const CALLING = `'flow', '9999-01-01', ${IN_ROWS}, '{"calls":["a"]}'`;
const SLEEPING = `'flow', now() + interval '1 day', ${IN_ROWS}, '{"messages":["note"]}'`;
const CHILD = "name, dj_caller, dj_call";

/** Adds steps to the jobs from `first` on. `values` can use `id`, and `n` for each of a job's `count`. */
const steps = (db: ShopDb, [first, jobs, count]: number[], columns: string, values: string) =>
  db.execute(
    sql.raw(`insert into job_steps (job_id, attempt, ${columns})
      select id, 1, ${values}
      from generate_series(${first}, ${first + jobs - 1}) as id, generate_series(1, ${count}) as n`),
  );
const STEP = "name, kind, status, details";
const finishedSteps = (db: ShopDb, ...which: number[]) =>
  steps(db, which, `${STEP}, finished_at`, `'step ' || n, 'step', 'completed', '{}', now()`);

const messages = (db: ShopDb, first: number, jobs: number, count: number) =>
  db.execute(
    sql.raw(`insert into job_messages (job_id, name, data, bytes)
      select id, 'unread', to_jsonb(repeat('x', 150)), 150
      from generate_series(${first}, ${first + jobs - 1}) as id, generate_series(1, ${count})`),
  );

async function fill(db: ShopDb) {
  await many(db, SLEEPERS, 20_000, PARKED, SLEEPING);
  await many(db, CALLERS, 4_000, PARKED, CALLING);
  await many(db, ONLY_CHILDREN, 4_000, CHILD, `'only', ${CALLERS} + n, 'a'`);
  await many(db, BIG_CALLER, 1, PARKED, CALLING);
  const done = `'sibling', ${BIG_CALLER}, 'a', 'completed', now() - n * interval '1 second'`;
  await many(db, SIBLINGS, 10_000, `${CHILD}, status, finished_at`, done);
  await many(db, SIBLINGS + 10_000, 10_000, CHILD, `'sibling', ${BIG_CALLER}, 'a'`);
  await many(db, DUE, 2_200, "name", "'flow'");
  await many(db, LONG_LOG, 1, PARKED, SLEEPING);
  const oldSleep = `jsonb_build_object('nap', jsonb_build_object('kind', 'sleep', 'since', 0, 'until', 4e12))`;
  const oldSleeper = `'old', to_timestamp(4e9), '{}', ${oldSleep}, '{}'`;
  await many(db, OLD_SLEEPERS, 1_001, "name, run_at, steps, dj_waits, dj_parked", oldSleeper);

  await finishedSteps(db, SLEEPERS, 20_000, 2);
  await finishedSteps(db, CALLERS, 4_000, 2);
  await finishedSteps(db, LONG_LOG, 1, 30_000);
  const nap = `'nap', 'sleep', 'open', '{}', now() + interval '1 day'`;
  await steps(db, [SLEEPERS, 20_000, 1], `${STEP}, until`, nap);
  for (const [first, count, child] of [
    [CALLERS, 4_000, `id - ${CALLERS} + ${ONLY_CHILDREN}`],
    [BIG_CALLER, 1, `${SIBLINGS + 10_000}`],
  ] as const) {
    const details = `json_build_object('job', 'only', 'ids', array[array[${child}, ${child}]])`;
    const call = `'a', 'call', 'open', ${details}, true, ${child}`;
    await steps(db, [first, count, 1], `${STEP}, watching, watched_child_id`, call);
  }
  await messages(db, SLEEPERS, 20_000, 2);
  await messages(db, LONG_LOG, 1, 900);
  await db.execute(sql`
    insert into job_parks (process, job_ids, expires_at)
    select gen_random_uuid(), jsonb_build_array(${SLEEPERS} + n), now() + interval '1 hour'
    from generate_series(0, 19999) as n`);
}

const analyse = (db: ShopDb) => db.execute(`analyze ${TABLES}`);

const STATISTICS = {
  missing: fill,
  fresh: (db: ShopDb) => fill(db).then(() => analyse(db)),
  "taken when one caller's children, steps and messages were all there was": async (db: ShopDb) => {
    await many(db, BIG_CALLER, 1, PARKED, CALLING);
    await many(db, 1, 2_000, CHILD, `'sibling', ${BIG_CALLER}, 'a'`);
    await finishedSteps(db, BIG_CALLER, 1, 2_000);
    await messages(db, BIG_CALLER, 1, 900);
    await analyse(db);
    await db.execute(sql`delete from jobs`);
    await db.execute(`vacuum (truncate off) ${TABLES}`);
    await fill(db);
  },
  "taken when one job had all the steps and messages": async (db: ShopDb) => {
    await many(db, 1, 1, PARKED, SLEEPING);
    await finishedSteps(db, 1, 1, 2_000);
    await messages(db, 1, 1, 900);
    await analyse(db);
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
      where relname in ${TABLES} or oid in (select indexrelid from pg_index where indrelid::regclass::text in ${TABLES})`);
  },
  "and plans from when the tables were empty": (db: ShopDb) => keepPlans(db).then(() => fill(db)),
};

postgresTest.for(Object.entries(STATISTICS))(
  "waits and calls read little beside many parked jobs, with statistics %s",
  { timeout: 240_000 },
  async ([, prepare]) => {
    const { db, queue } = await openShop();
    for (const table of TABLES)
      await db.execute(`alter table ${table} set (autovacuum_enabled = off)`);
    await prepare(db);
    const { tables } = registryOf("test", queue).settings;
    const [flow, only, sibling] = ["flow", "only", "sibling"].map((name) =>
      specOf("test", queue.define(name)),
    );

    const within = budgets(db);
    const terms = { token: randomUUID(), lease: 60_000 };
    const take = async (spec: typeof flow, size: number) => {
      const rows = await within(`a claim of ${size}`, 150 + 20 * size, (handle) =>
        claim(handle, spec, size, terms),
      );
      expect(rows).toHaveLength(size);
      return rows.map(({ id }) => ({ id, token: terms.token, result: undefined }));
    };
    /** Runs of one name, which share their statements. */
    const together = <T>(handle: Handle, ids: number[], ask: (run: never, id: number) => T) => {
      const host = { tables, database: databaseOn(handle) };
      return Promise.all(ids.map((id) => ask({ host, job: { spec: flow } } as never, id)));
    };

    await within("a poll", 170, (handle) => poll(handle, tables, ["flow", "only", "sibling"]));
    const note = queue.message("note");
    const isAmong = (ids: number[]) => sql`id = any(${array("bigint", ids)}::bigint[])`;
    // A worker, as far as the clearing of recent parks needs one.
    const hostOn = (handle?: Handle) =>
      ({
        ...{ tables, specs: [flow], lease: 60_000, pollInterval: 1_000, actOn() {} },
        database: databaseOn(handle),
        reporter: { errorsOf: () => expect.unreachable },
        isDraining: () => false,
      }) as never;

    for (const size of [1, 100]) {
      const held = await take(flow, size);
      const ids = held.map(({ id }) => id);
      const write = async (
        what: string,
        each: number,
        make: (job) => ReturnType<typeof logWrite>,
      ) => {
        const { accepted } = await within(`${size} ${what}`, 60 + each * size, (handle) =>
          writeLogs(handle, tables, held.map(make), { alone: true }),
        );
        expect(accepted).toEqual(held.map(() => true));
      };
      await write("first steps", 42, (job) => logWrite(job, "first", {}, { touches: true }));
      await write("later steps", 26, (job) => logWrite(job, "second"));
      await write("changed steps", 22, (job) => logWrite(job, "second", { revision: 2 }));
      // While any transaction on the server is open, full pages stay full, and an update adds index entries.
      await within(`a send to ${size} running jobs`, 80 + 48 * size, (handle) =>
        note.send(handle, isAmong(ids)),
      );
      const sights = await within(`${size} looks`, 40 + 20 * size, (handle) =>
        together(handle, ids, (run, id) =>
          look(run, { id, waits: [["first", 1]], wants: ['["note"]', '["other"]'] }),
        ),
      );
      await write("receives", 32, (job) => {
        const takes = [sights[ids.indexOf(job.id)].messages[0].id];
        return logWrite(job, "got", { kind: "receive" }, { takes });
      });
      expect(await db.$count(jobMessages, eq(jobMessages.name, "note"))).toBe(0);
      const logs = await within(`${size} logs`, 40 + 18 * size, (handle) =>
        together(handle, ids, readLog),
      );
      expect(logs.map(({ entries }) => entries.length)).toEqual(ids.map(() => 3));

      const recent = recentParkTerms({ host: hostOn() } as never, true);
      const park = parkOn({ wakesOn: { messages: ["note"] }, until: NEVER, hadMail: true, recent });
      const batch = held.map((job) => ({ ...job, ...park }));
      // This is two statements, since the jobs wait for a message.
      const { accepted } = await within(`${size} parks`, 90 + 52 * size, (handle) =>
        park.write(handle, tables, batch as never, {}),
      );
      expect(accepted).toEqual(batch.map(() => true));
    }
    for (const size of [1, 100]) {
      const park = parkOn({ wakesOn: { calls: ["a"] }, until: NEVER });
      const batch = (await take(flow, size)).map((job) => ({ ...job, ...park }));
      const { accepted } = await within(`${size} parks on calls`, 60 + 25 * size, (handle) =>
        park.write(handle, tables, batch as never, {}),
      );
      expect(accepted).toEqual(batch.map(() => true));
    }

    const clear = (handle: Handle) => recentParks(hostOn(handle)).runOnce();
    await within("clearing no parks", 70, clear);
    await db.execute(sql`update job_parks set expires_at = now() where id <= 150`);
    await within("clearing a dead process's 150 parks", 5_200, clear);
    await within("clearing its own 101 parks", 4_800, (handle) =>
      recentParks(hostOn(handle)).afterStop(),
    );
    expect(await db.$count(jobParks)).toBe(20_000 - 150);

    for (const [what, ids, budget] of [
      ["a sleeper", [SLEEPERS + 500], 120],
      ["a job with 900 messages", [LONG_LOG], 150],
      ["1,000 sleepers", from(SLEEPERS + 1_000, 1_000), 40_000],
    ] as const) {
      const reached = await within(`a send to ${what}`, budget, (handle) =>
        note.send(handle, isAmong([...ids])),
      );
      expect(reached).toBe(ids.length);
    }
    await db.execute(sql`delete from job_messages where job_id = ${SLEEPERS + 501}`);
    expect(
      await within("a send to an empty inbox", 90, (handle) => note.send(handle, SLEEPERS + 501)),
    ).toBe(1);
    await within("a send by id to an inbox that is in use", 170, (handle) =>
      note.send(handle, SLEEPERS + 502),
    );
    const long = await within("a look beside a long log", 60, (handle) =>
      look(runOn(handle, tables), { id: LONG_LOG, waits: [["step 9", 1]], wants: ['["unread"]'] }),
    );
    expect(long.messages).toHaveLength(1);
    await within("reading a call's details", 40, (handle) =>
      readDetails(handle, tables, LONG_LOG, { name: "step 9", try: 1 } as never),
    );

    const question = (id: number) => ({
      id,
      waits: ["a", "b"].map((name): [string, number] => [name, 1]),
      calls: ["a"],
    });
    const open = await within("a look at a large call", 60, (handle) =>
      look(runOn(handle, tables), question(BIG_CALLER)),
    );
    expect(open.calls.size).toBe(0);

    await within("rewatching no call", 80, (handle) => rewatchCalls(handle, tables));
    const finish = async (spec: typeof flow, size: number) => {
      const held = await take(spec, size);
      const completions = held.map(({ id }) => {
        const caller = spec === only ? id - ONLY_CHILDREN + CALLERS : BIG_CALLER;
        return { job: { id, row: { workflow: { caller, call: "a" } } }, result: "1" };
      });
      await within(`reporting ${size} results`, 80 + 25 * size, (handle) =>
        reportResults.write(handle, tables, completions as never, true),
      );
      return (await complete(db, tables, held)).toReview;
    };
    for (const size of [1, 1_000]) {
      const ids = await finish(only, size);
      const woken = await within(`a review of ${size} only children`, 120 + 55 * size, (handle) =>
        reviewCallers(handle, tables, ids),
      );
      expect(woken).toMatchObject({ toClaim: ["flow"], postponed: [] });
    }
    const some = await finish(sibling, 10);
    expect(
      await within("a review of 10 siblings", 380, (handle) => reviewCallers(handle, tables, some)),
    ).toMatchObject({ toClaim: [], postponed: [] });
    const unwatched = () => db.$count(jobSteps, sql`watching and watched_child_id is null`);
    expect(await unwatched()).toBe(1);
    await within("rewatching a large call", 120, (handle) => rewatchCalls(handle, tables));
    await within("deleting 1,000 children", 31_000, (handle) =>
      Promise.resolve(
        handle.execute(sql`delete from jobs where ${isAmong(from(ONLY_CHILDREN + 1_001, 999))}`),
      ),
    );
    expect(await unwatched()).toBe(999);
    await within("rewatching 1,000 calls", 45_000, (handle) => rewatchCalls(handle, tables));
    expect(await unwatched()).toBe(0);

    const ended = await within("a look at a call that has ended", 100, (handle) =>
      look(runOn(handle, tables), question(CALLERS)),
    );
    expect(ended.calls.size).toBe(1);
    // Only a queue whose jobs can be deleted by a foreign key has results to collect.
    const orderId = integer("order_id").references(() => orders.id, { onDelete: "cascade" });
    const cascading = registryOf("test", createQueue(jobTables({ columns: { orderId } })));
    const collector = { id: CALLERS + 1, token: terms.token };
    await claimByIds(db, flow, [collector.id], terms, "skip");
    const call = logWrite(collector, "a", { kind: "call", details: { ids: [] } });
    await within("collecting a call's results", 80, (handle) =>
      writeLogs(handle, cascading.settings.tables, [call]),
    );
    expect(await db.$count(jobMessages, eq(jobMessages.jobId, collector.id))).toBe(0);
    const opened = (first: number, last: number) =>
      ({ name: "a", details: { ids: [[first, last]] } }) as never;
    await within("reading a child", 30, (handle) =>
      readChild(runOn(handle, tables), opened(ONLY_CHILDREN, ONLY_CHILDREN)),
    );
    expect(
      await within("reading a small call's children", 30, (handle) =>
        readChildren(runOn(handle, tables), opened(ONLY_CHILDREN, ONLY_CHILDREN)),
      ),
    ).toMatchObject({ failed: false });
    await within("reading 100 children", 400, (handle) =>
      readChildren(runOn(handle, tables), opened(SIBLINGS, SIBLINGS + 99), { [SIBLINGS]: 1 }),
    );
    expect(
      await within("reading reported results", 30, (handle) =>
        readResults(handle, tables, CALLERS, "a"),
      ),
    ).toEqual(new Map([[ONLY_CHILDREN, "1"]]));

    // The first spot check clears the index of the callers that have been woken.
    await spotCheckCallers(db, tables, "0+");
    const last = BIG_CALLER - 1;
    await within("a spot check of one caller", 110, (handle) =>
      spotCheckCallers(handle, tables, String(last)),
    );
    // Its random sample has ten more callers in some runs.
    expect(
      await within("a spot check", 400, (handle) => spotCheckCallers(handle, tables)),
    ).toMatchObject({ rests: true });
    await within("a spot check of 1,000", 9_000, (handle) =>
      spotCheckCallers(handle, tables, "0+"),
    );

    const [holder, waiter] = [CALLERS + 2_500, ONLY_CHILDREN + 2_500];
    await db.update(jobs).set({ fifoKey: "held" }).where(eq(jobs.id, holder));
    await db.update(jobs).set({ fifoKey: "next", status: "waiting" }).where(eq(jobs.id, waiter));
    expect(
      await within("finding the holders above a job", 40, (handle) =>
        holdersAbove(handle, runOn(handle, tables, { id: waiter })),
      ),
    ).toEqual([waiter, holder]);
    for (const size of [1, 1_000]) {
      const keys = ["held", ...range(size - 1).map(String)];
      await within(`a circle check of ${size} keys`, 100 + 3 * size, (handle) =>
        refuseCircle(handle, tables, "call", [DUE], keys),
      );
    }

    const admin = <T>(what: string, budget: number, work: (admin) => Promise<T>) =>
      within(
        what,
        budget,
        unprepared((handle) => work(createAdmin(queue, handle))),
      );
    for (const [what, id, count] of [
      ["a sleeper", SLEEPERS + 5_000, 2],
      ["a caller", CALLERS + 2_600, 2],
      ["an old sleeper", OLD_SLEEPERS, 0],
    ] as const) {
      const job = await admin(`getting ${what}`, 450, (admin) => admin.get(id));
      expect(job).toMatchObject({ steps: { length: count }, waits: { length: 1 } });
      const trace = await admin(`tracing ${what}`, 450, (admin) => admin.trace(id));
      expect(trace.spans.length).toBeGreaterThan(0);
    }
    const asker = SLEEPERS + 5_001;
    await steps(db, [asker, 1, 1], STEP, `'ask', 'receive', 'open', '{"messages":["note"]}'`);
    expect(
      await admin("an answer to one wait", 150, (admin) =>
        admin.send(asker, "note", null, { wait: "ask" }),
      ),
    ).toBe(true);
    const page = await admin("a list", 300, (admin) =>
      admin.list({ name: "flow", status: "pending" }),
    );
    expect(page).toMatchObject({ jobs: { length: 50 } });
    for (const [what, ids, budget] of [
      ["a sleeper", [SLEEPERS + 5_000], 200],
      ["an old sleeper", [OLD_SLEEPERS], 240],
      ["1,000 sleepers", from(SLEEPERS + 6_000, 1_000), 90_000],
      ["1,000 old sleepers", from(OLD_SLEEPERS + 1, 1_000), 120_000],
    ] as const) {
      // Choosing the jobs is the same for every action, so only the change itself is measured.
      let through: Handle = db;
      const switching = {
        select: db.select.bind(db),
        execute: (statement) => through.execute(statement),
      };
      const plan = await createAdmin(queue, switching).plan("wake", { ids: [...ids] });
      const woken = await within(`waking ${what}`, budget, (handle) => {
        through = handle;
        return plan.run();
      });
      expect(woken).toBe(ids.length);
    }

    const [moving] = await take(flow, 1);
    await db.execute(sql`
      update jobs set steps = '{"old":{"finishedAt":"2020-01-01"}}', dj_inbox = '[{"name":"note","data":1,"sentAt":0}]'
      where id = ${moving.id}`);
    await within("moving old steps", 70, (handle) => moveOldSteps(handle, tables, moving as never));
    const moved = await within("a look that moves old messages", 130, (handle) =>
      look(runOn(handle, tables), { id: moving.id, waits: [], wants: ['["note"]'] }),
    );
    expect(moved.messages).toMatchObject([{ data: "1" }]);

    const pruner = (handle: Handle) =>
      new Pruner(tables, [{ name: "sibling", status: "completed", keep: 0 }], {
        query: (work) => work(handle),
        onRefused: expect.unreachable,
      });
    const before = await db.$count(jobs);
    await within("a prune of kept children", 4_500, (handle) => pruner(handle).next());
    expect(await db.$count(jobs)).toBe(before);

    const changes = [
      ["a plain job", [DUE + 1_150], 220],
      ["a sleeper", [SLEEPERS + 1], 240],
      ["a caller", [CALLERS + 2_000], 260],
      // A retry reads the job's own 30,000 steps twice.
      ["a job with a long log", [LONG_LOG], 15_000],
      ["1,000 plain jobs", from(DUE + 1_200, 1_000), 25_000],
      ["1,000 callers", from(CALLERS + 3_000, 1_000), 70_000],
    ] as const;
    for (const [what, ids, budget] of changes) {
      for (const change of ["cancel", "retry"] as const) {
        const count = await within(`a ${change} of ${what}`, budget, (handle) =>
          queue[change](handle, isAmong([...ids])),
        );
        expect(count).toBe(ids.length);
      }
    }

    for (const [spec, size, woken] of [
      [only, 1, ["flow"]],
      [only, 100, ["flow"]],
      [sibling, 100, []],
    ] as const) {
      const batch = await take(spec, size);
      const written = await within(
        `completing ${size} of ${spec.name}`,
        120 + 65 * size,
        (handle) => completeAndFree(handle, { tables, batch, kinds: [parkedCaller] }),
      );
      expect(written.toClaim).toEqual(woken);
      expect(written.toReview).toHaveLength(woken.length > 0 ? 0 : size);
    }

    // These jobs come first in the queue, and the claim reads their logs and answers their questions.
    expectWakeUps(flow);
    const worker = { prefetch: false, payloadCap: undefined, avoidLosses: undefined };
    for (const [ids, entries] of [
      [[SLEEPERS + 9_000], 3],
      [from(SLEEPERS + 9_001, 100), 3],
      [[LONG_LOG], undefined],
    ] as const) {
      await db.execute(sql`
        update jobs set run_at = '2000-01-01', dj_options = dj_options || jsonb_build_object('readAhead', jsonb_build_object(
          'withLog', true, 'question', jsonb_build_object(
            'id', id, 'waits', '[["nap", 1]]'::jsonb, 'wants', array['["unread"]'], 'child', id
          )::text
        ))
        where ${isAmong([...ids])}`);
      const rows = await within(
        `reading ahead for ${ids.length}`,
        220 + 45 * ids.length,
        (handle) => claim(handle, flow, ids.length, { ...terms, worker }),
      );
      const read = rows.map(takeReadAhead);
      expect(
        read.map(({ log, look }) => [log?.entries.length, look?.sight.messages.length]),
      ).toEqual(ids.map(() => [entries, 1]));
    }

    await take(flow, 5);
    // With one caller left, a spot check must not walk the sleepers that come before it. The first one here
    // clears the index of the others.
    await db.execute(sql`update jobs set dj_parked = null where id between ${CALLERS} and ${last}`);
    await spotCheckCallers(db, tables);
    await within("a spot check past the sleepers", 350, (handle) =>
      spotCheckCallers(handle, tables),
    );
  },
);
