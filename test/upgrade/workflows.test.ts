// 0.1.0 and then 0.2.0 run workflows on their own schemas, and leave them in every state. drizzle-kit migrates
// that database, and each test goes on with a copy of it on today's build.
import { createQueue } from "drizzle-jobs";
import { createAdmin } from "drizzle-jobs/admin";
import { testQueue } from "drizzle-jobs/testing";
import { eq, sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { beforeAll, expect, onTestFinished } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { bundledProgram } from "../support/bundles.js";
import { createDatabase } from "../support/databases.js";
import { Project } from "../support/packed.js";
import { Child } from "../support/processes.js";
import { allJobs, expireLeases, range, stepsOf } from "../support/queue-checks.js";
import { connect, postgres, postgresTest } from "../support/shop.js";
import { migratingApp } from "./app.js";
import { storedRows } from "./database.js";
import { LONG } from "./definitions.js";
import { buildRelease, queueOf, type Version } from "./releases.js";
import { BULKY, defineWorkflows } from "./workflows.js";

const { jobs } = schema;
const DYING = new URL("programs/dying.ts", import.meta.url);
/** More parked callers than one spot check looks at. */
const CALLERS = 40;

let template: string;
/** By label. */
const ids: Record<string, number> = {};

async function storeWith(version: Version, url: string) {
  const db = drizzle(url);
  const { job, note, go, worker } = defineWorkflows(await queueOf(version), version);
  const add = async (name: string, options = {}, label = name) => {
    ids[label] = (await job[name].enqueue(db, null, options)).id;
  };
  for (const name of ["finished", "failed"]) await add(name, {}, `${name} ${version}`);
  await worker(db, ["finished", "failed"]).drain();
  if (version === "0.1.0") return db.$client.end();

  const byThemselves = ["sleeper", "patient", "receiver", "racer", "catcher", "many-caller"];
  for (const name of [...byThemselves, "uncaught", "uncaught-many", "compensated"]) await add(name);
  for (const n of range(CALLERS)) await add("caller", {}, `caller ${n}`);
  await add("spilled-caller");
  await add("hanging", { timeout: "30s" });
  await worker(db).drain();
  for (const n of [1, 2, 3]) await note.send(db, ids.receiver, n);
  await note.send(db, ids.racer, null);
  await worker(db).drain();
  await note.send(db, ids.receiver, 4);

  // 0.2.0 empties `dj_recent_steps` when a run ends, so only a worker's death leaves steps there.
  await add("spilled");
  await go.send(db, ids["spilled-caller"], null);
  for (const name of ["spilled", "spilled-caller"]) {
    const dying = new Child(bundledProgram(DYING), {
      url,
      name,
      version,
      release: buildRelease(version),
    });
    expect(await dying.exited, dying.output).toMatchObject({ signal: "SIGKILL" });
  }
  await db.$client.end();
}

beforeAll(async () => {
  if (!postgres) return;
  const [database, app] = [await createDatabase(postgres.url), await Project.create()];
  const { migrateTo, upgrade } = await migratingApp(app, database.url);
  for (const version of ["0.1.0", "0.2.0"] as const) {
    await migrateTo(version);
    await storeWith(version, database.url);
  }
  const before = await storedRows(database.url);
  await upgrade();
  expect(await storedRows(database.url)).toEqual(before);
  template = database.name;
  return () => Promise.all([database.drop(), app.remove()]);
}, 240_000);

async function upgraded() {
  const { url, drop } = await createDatabase(postgres.url, template);
  onTestFinished(drop);
  const db = connect(url);
  const queue = createQueue(schema);
  const app = defineWorkflows(queue, "today");
  const admin = createAdmin(queue, db);
  const drain = async (...names: string[]) => {
    const errors = [];
    const worker = app.worker(db, names);
    worker.on("error", ({ error }) => errors.push(error));
    await worker.drain();
    expect(errors).toEqual([]);
  };
  const get = (label: string) => admin.get(ids[label]);
  const resultOf = async (label: string) => {
    const { status, result, error } = await get(label);
    expect({ status, error: status === "completed" ? null : error }).toEqual({
      status: "completed",
      error: null,
    });
    return result;
  };
  const rowOf = async (label: string) => (await allJobs(db)).find(({ id }) => id === ids[label]);
  const { advance } = testQueue(queue, db);
  return { ...app, db, queue, admin, drain, get, resultOf, rowOf, advance };
}

postgresTest.for(["0.1.0", "0.2.0"])("the steps that %s stored are kept", async (by) => {
  const { queue, db, get, drain, resultOf, ran } = await upgraded();
  expect((await get(`finished ${by}`)).steps).toEqual(
    [{ by }, null, undefined].map((value, place) => ({
      name: ["z", "a", "nothing"][place],
      kind: "step",
      value,
      finishedAt: expect.any(Date),
    })),
  );

  const [first] = (await get(`failed ${by}`)).steps;
  expect(await queue.retry(db, ids[`failed ${by}`])).toBe(1);
  await drain("failed");
  expect(await resultOf(`failed ${by}`)).toEqual([by, "today"]);
  expect(ran).toEqual(["failed second"]);
  expect((await get(`failed ${by}`)).steps).toEqual([first, expect.anything()]);
});

postgresTest("a sleep and a receive's timeout end when they were going to", async () => {
  const { db, get, drain, resultOf, rowOf, advance, ran } = await upgraded();
  const [sleeper, patient] = [await get("sleeper"), await get("patient")];
  expect(sleeper.waitingFor).toEqual([{ kind: "sleep", until: sleeper.runAt }]);
  expect(patient.waitingFor).toEqual([
    { kind: "message", messages: ["note"], until: patient.runAt },
  ]);

  // Woken too early, they move to rows and park again.
  await db.execute(sql`update jobs set run_at = now() where name in ('sleeper', 'patient')`);
  await drain("sleeper", "patient");
  expect(await rowOf("sleeper")).toMatchObject({ steps: null, runAt: sleeper.runAt });
  expect(await get("sleeper")).toMatchObject({ steps: sleeper.steps, waits: sleeper.waits });
  expect(await get("patient")).toMatchObject({ runAt: patient.runAt, waits: patient.waits });

  await advance(LONG);
  await drain("sleeper", "patient");
  expect(await resultOf("sleeper")).toEqual(["0.2.0", "today"]);
  expect(await resultOf("patient")).toBe("timed out");
  expect(ran).toEqual(["sleeper after"]);
});

postgresTest("an admin wakes an old sleeper", async () => {
  const { admin, get, drain, resultOf, ran } = await upgraded();
  expect((await get("sleeper")).can.wake).toBe(true);
  expect(await admin.wake({ ids: [ids.sleeper, ids.patient] })).toBe(1);
  await drain("sleeper", "patient");
  expect(await resultOf("sleeper")).toEqual(["0.2.0", "today"]);
  expect((await get("sleeper")).waits).toMatchObject([{ step: "nap", woken: true }]);
  expect((await get("patient")).status).toBe("pending");
  expect(ran).toEqual(["sleeper after"]);
});

postgresTest("an admin answers an old wait, by what its trace shows", async () => {
  const { admin, drain, resultOf } = await upgraded();
  const [{ wait }] = (await admin.trace(ids.patient)).spans;
  expect(await admin.send(ids.patient, "note", "today", { wait })).toBe(true);
  await drain("patient");
  expect(await resultOf("patient")).toEqual({ name: "note", data: "today" });
});

postgresTest.for(["as they were sent", "that go backwards"])(
  "unread messages come in order and before newer ones, with times %s",
  async (times) => {
    const { db, note, go, get, drain, resultOf } = await upgraded();
    // Of two senders at once, the one that read the clock first may have been the second to get the row.
    if (times === "that go backwards") {
      await db.execute(sql`
        update jobs set dj_inbox = jsonb_set(dj_inbox, '{1,sentAt}', to_jsonb((dj_inbox #> '{0,sentAt}')::float8 - 1))
        where id = ${ids.receiver}`);
    }
    await note.send(db, ids.receiver, 5);
    expect((await get("receiver")).inbox.map(({ data }) => data)).toEqual([2, 3, 4, 5]);
    await go.send(db, ids.receiver, "go");
    await drain("receiver");
    expect(await resultOf("receiver")).toEqual([1, "go", 2, 3, 4, 5]);
    expect((await get("receiver")).inbox).toEqual([]);
  },
);

postgresTest("a job keeps its own timeout", async () => {
  const { db, go, worker, get, rowOf } = await upgraded();
  expect((await rowOf("hanging")).djOptions).toEqual({ timeout: 30_000 });
  // No run of 0.2.0 was to time out, and this test should not take that long.
  await db.execute(sql`update jobs set dj_options = '{"timeout": 700}' where id = ${ids.hanging}`);
  await db.execute(sql`update jobs set max_attempts = 2 where id = ${ids.hanging}`);
  await go.send(db, ids.hanging, null);
  // The second claim reads it after the steps have moved.
  for (const _ of range(2)) {
    await db.update(jobs).set({ runAt: sql`now()` }).where(eq(jobs.id, ids.hanging));
    await worker(db, ["hanging"]).drain();
    expect((await get("hanging")).attempts.at(-1).error.message).toContain("700");
  }
  expect((await rowOf("hanging")).steps).toBeNull();
});

postgresTest("steps that a dead worker left in dj_recent_steps do not run again", async () => {
  const { db, get, drain, resultOf, rowOf, ran } = await upgraded();
  expect((await rowOf("spilled")).djRecentSteps).toHaveProperty("after");
  const { steps } = await get("spilled");
  expect(steps).toHaveLength(BULKY.steps + 1);
  await expireLeases(db);
  await drain("spilled");
  expect(await resultOf("spilled")).toBe("0.2.0");
  expect((await get("spilled")).steps).toEqual(steps);
  expect(ran).toEqual([]);
});

postgresTest("a retry opens a failed call in dj_recent_steps again", async () => {
  const { db, queue, drain, resultOf, rowOf, ran } = await upgraded();
  expect((await rowOf("spilled-caller")).djRecentSteps).toMatchObject({ call: { failed: true } });
  await queue.cancel(db, ids["spilled-caller"]);
  await queue.retry(db, ids["spilled-caller"]);
  await drain("spilled-caller", "child");
  expect(await resultOf("spilled-caller")).toBe("bad spilled by today");
  expect(ran).toEqual(["child bad spilled"]);
});

postgresTest("parked callers get the children of both releases", async () => {
  const { get, drain, resultOf, advance, ran } = await upgraded();
  expect((await get("many-caller")).calls).toMatchObject([
    { step: "all", name: "child", total: 3 },
  ]);
  await advance(LONG);
  await drain("caller", "many-caller", "child");
  for (const n of range(CALLERS)) expect(await resultOf(`caller ${n}`)).toBe("late by today");
  expect(await resultOf("many-caller")).toEqual([
    "completed: early by 0.2.0",
    "failed: bad of many broke",
    "completed: late of many by today",
  ]);
  expect(ran.sort()).toEqual([...Array(CALLERS).fill("child late"), "child late of many"]);
});

postgresTest(
  "failures that a handler has seen stay, though their children are retried",
  async () => {
    const { db, queue, go, drain, resultOf } = await upgraded();
    expect(await queue.retry(db, eq(jobs.djCaller, ids.catcher))).toBe(2);
    await drain("child");
    await go.send(db, ids.catcher, null);
    await drain("catcher");
    expect(await resultOf("catcher")).toEqual([
      "JOB_FAILED",
      "completed: good seen by 0.2.0",
      "failed: bad seen broke",
    ]);
  },
);

postgresTest.for([
  ["uncaught", "bad uncaught by today", "bad uncaught"],
  [
    "uncaught-many",
    ["completed: good checked by 0.2.0", "completed: bad checked by today"],
    "bad checked",
  ],
  ["compensated", ["JOB_FAILED", "0.2.0", "bad second by today"], "bad second"],
] as const)("a retry of %s runs only the child that ended it", async ([name, result, child]) => {
  const { db, queue, drain, resultOf, ran } = await upgraded();
  expect(await queue.retry(db, ids[name])).toBe(1);
  await drain(name, "child");
  expect(await resultOf(name)).toEqual(result);
  expect(ran).toEqual([`child ${child}`]);
});

postgresTest(
  "a failure counts as caught if the next wait began in the same millisecond",
  async () => {
    const { db, queue, go, drain, resultOf, ran } = await upgraded();
    // 0.2.0 rounded the start of a wait down to a millisecond, and the end of a step not.
    await db.execute(sql`
    update jobs set dj_waits = jsonb_set(dj_waits, '{signal,since}',
      to_jsonb(floor(1000 * extract(epoch from (steps #>> '{all,finishedAt}')::timestamptz))))
    where id = ${ids.catcher}`);
    await queue.cancel(db, ids.catcher);
    await queue.retry(db, ids.catcher);
    await go.send(db, ids.catcher, null);
    await drain("catcher", "child");
    expect(await resultOf("catcher")).toContain("failed: bad seen broke");
    expect(ran).toEqual([]);
  },
);

postgresTest.for(["where 0.2.0 left it", "moved to rows", "behind callers in rows"])(
  "a caller hears that its child was deleted, %s",
  async (where) => {
    const { db, drain, get } = await upgraded();
    const label = `caller ${CALLERS - 1}`;
    const moved = {
      "moved to rows": sql`true`,
      "behind callers in rows": sql`id <= ${ids["caller 11"]}`,
    };
    await db.execute(sql`
      update jobs set run_at = now() where dj_parked ? 'calls' and ${moved[where] ?? sql`false`}`);
    await drain("caller", "many-caller");
    expect("call" in (await stepsOf(db, ids[label]))).toBe(where === "moved to rows");

    await db.delete(jobs).where(eq(jobs.djCaller, ids[label]));
    // Past callers in rows, a drain finds old ones by a random sample. Each has at least an even chance.
    const drains = where === "behind callers in rows" ? 40 : 1;
    for (let n = 0; n < drains && (await get(label)).status === "pending"; n++)
      await drain("caller");
    expect(await get(label)).toMatchObject({ status: "failed", error: { code: "CANCELLED" } });
    expect((await get("caller 0")).status).toBe("pending");
  },
);

postgresTest("a race between helpers keeps its winner, in the next replay too", async () => {
  const { db, go, drain, get, resultOf, ran } = await upgraded();
  expect((await get("racer")).steps.map(({ name }) => name)).toContain("short 0");
  await db.update(jobs).set({ runAt: sql`now()` }).where(eq(jobs.id, ids.racer));
  await drain("racer");
  await go.send(db, ids.racer, null);
  await drain("racer");
  expect(await resultOf("racer")).toBe("long");
  expect(ran).toEqual([]);
});

postgresTest.for(["0.1.0", "0.2.0"])("a job that %s stored is retried from a step", async (by) => {
  const { queue, db, drain, resultOf } = await upgraded();
  expect(await queue.retry(db, ids[`failed ${by}`], { from: "first" })).toBe(1);
  await drain("failed");
  expect(await resultOf(`failed ${by}`)).toEqual(["today", "today"]);
});

postgresTest("a retry from a step keeps what 0.2.0 stored before that step", async () => {
  const { queue, db, admin, drain, resultOf, advance, ran } = await upgraded();
  await queue.cancel(db, ids.sleeper);
  expect(await queue.retry(db, ids.sleeper, { from: "nap" })).toBe(1);
  expect(Object.keys(await stepsOf(db, ids.sleeper))).toEqual(["before"]);
  await drain("sleeper");
  await advance(LONG);
  await drain("sleeper");
  expect(await resultOf("sleeper")).toEqual(["0.2.0", "today"]);

  const plan = await admin.plan("retry", ids.compensated, { from: "undo" });
  expect(plan).toMatchObject({ count: 1, children: 0 });
  expect(await plan.run()).toBe(1);
  await drain("compensated", "child");
  await drain("compensated", "child");
  expect(await resultOf("compensated")).toEqual(["JOB_FAILED", "today", "bad second by today"]);
  expect(ran.filter((work) => work === "child bad second")).toHaveLength(1);
});
