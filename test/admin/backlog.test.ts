import { setTimeout as sleep } from "node:timers/promises";
import { PermanentError } from "drizzle-jobs";
import { expect, test } from "vitest";
import { openDashboard } from "../dashboard/support.js";
import { eventually, nextEvents } from "../support/events.js";
import { postgresTest } from "../support/shop.js";

/** The sampling lasts for this many jobs, which is more than one period of each rate that binds. */
const JOBS = 150;
const rate = (max) => ({ max, per: "1s" });
const tenants = (count) => (n) => `${n % count}`;

postgresTest.for([
  ["a rate", { limit: { rate: rate(100) } }, 10, "limit rate"],
  ["a rate and a concurrency", { limit: { rate: rate(60), concurrency: 5 } }, 50, "limit rate"],
  ["a concurrency", { limit: { concurrency: 2, rate: rate(5_000) } }, 50, "limit concurrency"],
  ["a group's concurrency", { limit: { group: "crm", concurrency: 2 } }, 50, "limit concurrency"],
  [
    "a key's concurrency",
    { keyLimit: { key: tenants(2), concurrency: 1 } },
    50,
    "keyLimit concurrency",
  ],
  ["a key's rate", { keyLimit: { key: tenants(2), rate: rate(30) } }, 50, "keyLimit rate"],
  ["too few slots", {}, 2, "worker busy"],
  [
    "too few slots for its limits",
    { limit: { concurrency: 20, rate: rate(5_000) } },
    2,
    "worker busy",
  ],
])("a backlog under %s has one reason in every sample", async ([, limits, slots, expected]) => {
  const { db, queue, worker, statsOf, read } = await openDashboard();
  const sync = queue.define("sync", limits);
  await sync.enqueueMany(db, [...Array(2_000).keys()]);
  // The jobs differ in length, so that the samples meet the worker at every point of its cycle.
  const working = worker({ concurrency: slots }).handle(sync, (job) => sleep(26 + (job.id % 10)));
  const underWay = nextEvents(working, "completed");
  await working.start();
  await underWay;
  const reason = async () => {
    const [{ kind, limit, state }] = (await statsOf("sync")).why.due.waitingFor;
    return `${kind} ${limit ?? state}`;
  };
  // A rate starts to bind only once its first period's jobs have been claimed.
  await eventually(async () => expect(await reason()).toBe(expected));

  const reasons = [];
  let completed = 0;
  working.on("completed", () => completed++);
  while (completed < JOBS || reasons.length < 20) reasons.push(await reason());
  expect(reasons.filter((one) => one !== expected)).toEqual([]);
  expect((await read("")).includes("At its limit")).toBe(expected !== "worker busy");
});

test("a name with no worker says so, though its rate is used up too", async () => {
  const { db, queue, worker, read } = await openDashboard();
  const sync = queue.define("sync", { limit: { rate: { max: 1, per: "1h" } } });
  await sync.enqueueMany(db, [1, 2]);
  await worker()
    .handle(sync, () => {})
    .drain();
  expect(await read("")).toMatch(/No worker.*At its limit/);
});

test("a job names the failed job at the far end of its parents, or the one that cancelled it", async () => {
  const { db, queue, admin, worker, statsOf, read } = await openDashboard();
  const [first, middle, last] = ["first", "middle", "last"].map((name) => queue.define(name));
  const a = await first.enqueue(db);
  const b = await middle.enqueue(db, null, { dependsOn: [a.id] });
  const c = await last.enqueue(db, null, { dependsOn: [b.id] });
  const doomed = { dependsOn: [a.id], onParentFailure: "cancel" };
  const [withParent, byHand] = await middle.enqueueMany(db, [1, 2], doomed);
  await admin.cancel(byHand.id);
  await worker()
    .handle(first, () => Promise.reject(new PermanentError("No")))
    .drain();

  const failed = { id: a.id, status: "failed" };
  const reasons = [
    { kind: "blocked", job: failed },
    { kind: "parent", job: { id: b.id } },
  ];
  expect((await admin.get(b.id)).waitingFor).toMatchObject([{ kind: "parent", job: failed }]);
  expect((await admin.get(c.id)).waitingFor).toMatchObject(reasons);
  expect(await statsOf("last")).toMatchObject({
    blocked: { count: { value: 1, precision: "exact" } },
    why: { waiting: { waitingFor: reasons } },
  });

  expect((await admin.get(withParent.id)).cancelledBy).toMatchObject({ role: "parent", ...failed });
  expect((await admin.get(byHand.id)).cancelledBy).toBeNull();
  expect(await read(`?view=job&id=${withParent.id}`)).toContain("cancelled because its parent");
});

test("a step that waits for its next attempt is backing off, and a sleep is a reason of its own", async () => {
  const { db, queue, admin, greet, worker } = await openDashboard();
  const approval = queue.message("approval");
  const [retrying, both] = await greet.enqueueMany(db, ["retries", "both"]);
  await worker()
    .handle(greet, (job) =>
      job.payload === "both"
        ? Promise.all([job.receive("ask", approval), job.sleep("nap", "3d")])
        : job.step("charge", () => Promise.reject(new Error("No")), {
            maxAttempts: 3,
            backoff: "1h",
          }),
    )
    .drain();

  expect(await admin.get(retrying.id)).toMatchObject({
    scheduledBy: "backoff",
    waitingFor: [{ kind: "backoff" }],
  });
  expect((await admin.get(both.id)).waitingFor).toMatchObject([
    { kind: "message", until: null },
    { kind: "sleep" },
  ]);
});
