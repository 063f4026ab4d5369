import { createQueue } from "drizzle-jobs";
import { testQueue } from "drizzle-jobs/testing";
import { eq } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { drizzle as onProxy } from "drizzle-orm/pg-proxy";
import { describe, expect, test } from "vitest";
import * as schema from "../../../examples/shop/schema.js";
import { OFFER } from "../../../src/features/limits/waiting-list.js";
import { openPaced } from "../../support/clocked-shop.js";
import { eventually, gate, nextEvents } from "../../support/events.js";
import { setClock } from "../../support/internals.js";
import { claimedPayloads } from "../../support/jobs.js";
import { range } from "../../support/queue-checks.js";
import { openShop, pgliteShop, postgresTest } from "../../support/shop.js";
import { launchWorkers, mostAtOnce, mostClaimedIn } from "../../support/worker-processes.js";

const { jobLimits } = schema;
const ONE = { group: "crm", concurrency: 1 };
const HOURLY = { group: "crm", rate: { max: 1, per: "1h" } } as const;

/** The names a and b, with three jobs each. The clock stands still, so no turn is lost to a slow machine. */
async function openGroup(limit) {
  const shop = await openShop();
  const { db, queue } = shop;
  let now = Date.now();
  const move = setClock(queue, now);
  const [a, b] = ["a", "b"].map((name) => queue.define(name, { limit }));
  for (const job of [a, b]) await job.enqueueMany(db, Array(3).fill(job.name));

  const pass = (ms: number) => {
    now += ms;
    move(now);
  };
  const line = async () =>
    (await db.select().from(jobLimits).where(eq(jobLimits.key, "crm")))[0]?.members?.waiting;
  const lineIs = (names) => eventually(async () => expect(await line()).toEqual(names));
  return { ...shop, a, b, pass, lineIs };
}

test("define refuses other numbers in one group, and a group with none", () => {
  const queue = createQueue(schema);
  queue.define("a", { limit: HOURLY });
  queue.define("same", { limit: { group: "crm", rate: { max: 1, per: "60m" } } });
  queue.define("apart", { limit: { group: "mail", concurrency: 2 } });
  for (const other of [{ concurrency: 1 }, { rate: { max: 1, per: "2h" } }]) {
    expect(() => queue.define("b", { limit: { ...HOURLY, ...other } })).toThrow(/that of "a"/);
  }
  expect(() => queue.define("b", { limit: { group: "new" } })).toThrow(/needs a concurrency/);
  expect(() => queue.define("b", { limit: { ...ONE, group: "" } })).toThrow(/limit\.group/);
});

postgresTest(
  "processes that each know one name keep to the limit, and none waits for a backlog",
  async () => {
    const { db, url, queue } = await openShop();
    const limit = { group: "crm", concurrency: 2, rate: { max: 6, per: 300 } };
    const [many, few] = await Promise.all(
      ["many", "few"].map((name) => launchWorkers(1, url, { [name]: { limit } })),
    );
    await queue.define("many").enqueueMany(db, Array(2_000).fill({ work: 20 }));
    await many.runs(2);
    await queue.define("few").enqueueMany(db, Array(8).fill({ work: 20 }));

    const runs = [...(await few.runs(8)), ...(await many.runs(12))];
    expect(runs.length).toBeLessThan(200);
    expect(mostAtOnce(runs)).toBeLessThanOrEqual(2);
    expect(mostClaimedIn(300, runs)).toBeLessThanOrEqual(6);
    expect(many.output() + few.output()).toBe("");
  },
);

describe("names take turns", () => {
  test.for([
    ["one worker", (worker) => Array(2).fill(worker({ pollInterval: "1h" }))],
    ["two workers", (worker) => [worker(), worker()]],
    ["two that do not listen", (worker) => [worker({ listen: false }), worker({ listen: false })]],
  ])("at a concurrency of 1, on %s", async ([, create]) => {
    const { worker, a, b, lineIs } = await openGroup(ONE);
    const started = [];
    const gates = range(6).map(() => gate());
    const hold = ({ payload }) => gates[started.push(payload) - 1].opened;
    const [first, second] = create(worker);
    const workers = [...new Set([first.handle(a, hold), second.handle(b, hold)])];
    await Promise.all(workers.map((each) => each.start()));

    for (const turn of range(5)) {
      await eventually(() => expect(started).toHaveLength(turn + 1));
      const other = started[turn] === "a" ? "b" : "a";
      if (started.filter((name) => name === other).length < 3)
        await lineIs(expect.arrayContaining([other]));
      gates[turn].open();
    }
    await eventually(() => expect(started).toHaveLength(6));
    gates[5].open();
    // The first to claim may also be the first to be held back, and so go twice.
    expect(started.join("")).toMatch(/^(ababab|bababa|aababb|bbabaa)$/);
  });

  test("under a rate, with the test clock, on PGlite", async () => {
    const db = await pgliteShop();
    const queue = createQueue(schema);
    const t = testQueue(queue, db);
    const worker = queue.worker(db);
    const ran = [];
    for (const name of "abc") {
      const job = queue.define(name, { limit: HOURLY });
      await job.enqueueMany(db, range(3));
      worker.handle(job, () => void ran.push(name));
    }
    await t.advance("390m", worker);
    // The first job goes before there is a line.
    expect(ran.slice(1, 4).sort()).toEqual(["a", "b", "c"]);
    expect(ran.slice(4)).toEqual(ran.slice(1, 4));
  });

  test("in an app's own loop, where a claim out of turn gives nothing", async () => {
    const { db, queue, a, b } = await openGroup(ONE);
    let [held] = await a.claim(db);
    for (const [next, other] of [
      [b, a],
      [a, b],
    ]) {
      expect(await next.claim(db)).toEqual([]);
      await queue.complete(db, held);
      expect(await other.claim(db)).toEqual([]);
      [held] = await next.claim(db);
      expect(held.name).toBe(next.name);
    }
  });

  postgresTest("a worker in line keeps looking, however seldom it polls", async () => {
    const { db, worker, a, b } = await openGroup(ONE);
    await a.claim(db, { lease: "1h" });
    let looks = 0;
    const logQuery = (text) => {
      if (text.includes("members")) looks++;
    };
    const watched = drizzle(db.$client, { schema, logger: { logQuery } });
    await worker({ listen: false, pollInterval: "1h" }, watched)
      .handle(b, () => {})
      .start();
    // The polls that follow a start come ever more seldom, and never get to this many.
    await eventually(() => expect(looks).toBeGreaterThan(14));
  });

  postgresTest("even one that is so far from the database that it loses every race", async () => {
    const { db, a, b, pass } = await openGroup({ group: "crm", concurrency: 1_000 });
    await a.enqueueMany(db, range(200));
    const far = onProxy(async (text, values) => {
      pass(100);
      await a.claim(db, { lease: "1h" });
      return db.$client.query(text, values);
    });
    expect([...(await b.claim(far)), ...(await b.claim(far))]).not.toEqual([]);
    expect(await a.claim(db)).toHaveLength(1);
  });
});

describe("a name that does not take its turn", () => {
  async function openWithTurnOfB() {
    const group = await openGroup(ONE);
    const { db, queue, a, b } = group;
    const [held] = await a.claim(db);
    await b.claim(db);
    await queue.complete(db, held);
    expect(await a.claim(db)).toEqual([]);
    return group;
  }

  test("loses it after a moment, which a drain waits out", async () => {
    const { db, queue, worker, a, pass, lineIs } = await openWithTurnOfB();
    pass(OFFER - 1);
    expect(await a.claim(db)).toEqual([]);

    const c = queue.define("c", { limit: ONE });
    await c.enqueue(db);
    const ran = [];
    const note = ({ name }) => void ran.push(name);
    const drained = worker().handle(a, note).handle(c, note).drain();
    await lineIs(["b", "a", "c"]);
    pass(1);
    await drained;
    expect(ran.sort()).toEqual(["a", "a", "c"]);
  });

  test("gives it up at once if it is paused, and the pause is its own", async () => {
    const { db, a, b } = await openWithTurnOfB();
    await b.pause(db);
    expect(await b.claim(db)).toEqual([]);
    expect(await a.claim(db)).toHaveLength(1);
  });
});

test("a name that has left the group counts only with the jobs that it claimed there", async () => {
  const { db, queue, a, b, pass } = await openGroup({ group: "crm", concurrency: 2 });
  const [old] = await a.claim(db, { lease: "1h" });
  const deployed = createQueue(schema);
  setClock(deployed, Date.now() + 1_000);
  const alone = deployed.define("a", { limit: { concurrency: 5 } });
  expect(await alone.claim(db, { limit: 5 })).toHaveLength(2);

  pass(600_000);
  expect(await b.claim(db, { limit: 5 })).toHaveLength(1);
  await queue.complete(db, old);
  expect(await b.claim(db, { limit: 5 })).toHaveLength(1);
});

test("a keyLimit counts one name's jobs, and a name that only its keys hold back takes no turn", async () => {
  const { db, queue } = await openShop();
  setClock(queue, Date.now());
  const options = {
    limit: { group: "crm", concurrency: 3 },
    keyLimit: { key: (payload: string) => payload, concurrency: 1 },
  };
  const [a, b] = ["a", "b"].map((name) => queue.define<string>(name, options));
  await a.enqueueMany(db, ["x", "x"]);
  await b.enqueueMany(db, ["x", "y", "z"]);
  expect(await claimedPayloads(a, db)).toEqual(["x"]);
  expect(await claimedPayloads(b, db)).toEqual(["x", "y"]);
});

test("each job of a batch counts, and the admin says what holds the rest back", async () => {
  const { db, queue, worker, t, admin, note, ran } = await openPaced();
  const limit = { group: "crm", rate: { max: 4, per: "1h" } } as const;
  const [single, batched] = ["single", "batched"].map((name) => queue.define(name, { limit }));
  const both = worker()
    .handle(single, note)
    .handleBatch(batched, ({ jobs }) => note({ payload: jobs.length }));
  await single.enqueue(db, "single");
  await both.drain();
  await batched.enqueueMany(db, range(20));
  await both.drain();
  expect(ran()).toEqual(["single", 3]);

  const { id } = await single.enqueue(db, "single");
  expect((await admin.get(id)).waitingFor).toMatchObject([
    { kind: "limit", limit: "rate", max: 4, group: "crm" },
    { kind: "worker", state: "none" },
  ]);
  await t.advance("130m", both);
  expect(ran()).toContain("single");
});

test("quick jobs that are prefetched stay within the limit", async () => {
  const { db, queue, worker } = await openShop();
  let [running, most] = [0, 0];
  const workers = [];
  for (const name of "ab") {
    const job = queue.define(name, { limit: { group: "crm", concurrency: 8 } });
    await job.enqueueMany(db, range(100));
    const count = async () => {
      most = Math.max(most, ++running);
      await db.$count(jobLimits);
      running--;
    };
    workers.push(worker({ concurrency: 6 }).handle(job, count));
  }
  const completed = nextEvents(workers, "completed", 200);
  await Promise.all(workers.map((each) => each.start()));
  await completed;
  expect(most).toBeLessThanOrEqual(8);
});
