import { createQueue } from "drizzle-jobs";
import { testQueue } from "drizzle-jobs/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import * as schema from "../../../examples/shop/schema.js";
import { aborted, eventually, gate, nextEvents } from "../../support/events.js";
import { FaultyProxy } from "../../support/proxy.js";
import { connect, postgresTest } from "../../support/shop.js";
import { openFlow } from "./support.js";

const never = () => new Promise(() => {});

test("middleware goes on at a park, from the inside out, and the job stays parked", async () => {
  const { db, t, flow, worker, row, logs } = await openFlow();
  const seen: string[] = [];
  const layer = (name: string) => async (_job, next) => {
    await next();
    seen.push(name);
    return "no result";
  };
  const working = worker().use(layer("outer")).use(layer("inner"));
  working.handle(flow, (job) => job.sleep("nap", "1h").then(() => "woke"));
  const { id } = await flow.enqueue(db);
  await working.drain();
  expect(seen).toEqual(["inner", "outer"]);
  expect(await row(id)).toMatchObject({ status: "pending", attempt: 0 });
  await t.advance("1h", working);
  expect((await row(id)).result).toBe("woke");
  expect(logs).toEqual([]);
});

test.each([
  ["step", (job) => job.step("audit", () => 1)],
  ["complete", (job) => job.complete(() => 1)],
])("job.%s from middleware after a park is refused, and wakes nothing", async (_, after) => {
  const { db, flow, worker, row, note, logs } = await openFlow();
  let runs = 0;
  const working = worker()
    .use(async (job, next) => {
      runs++;
      await next();
      await after(job);
    })
    .handle(flow, (job) => job.receive("answer", note));
  const { id } = await flow.enqueue(db);
  await working.drain();
  expect(logs).toEqual([expect.stringContaining("after it was settled")]);
  expect((await row(id)).djParked).toMatchObject({ messages: ["note"] });
  expect(runs).toBe(1);
});

test.each(["before", "after"])("a wait in middleware %s the handler is refused", async (when) => {
  const { db, flow, worker, row, logs } = await openFlow();
  const working = worker()
    .use(async (job, next) => {
      if (when === "after") await next();
      await job.sleep("nap", "1h");
    })
    .handle(flow, () => {});
  const { id } = await flow.enqueue(db);
  await working.drain();
  expect((await row(id)).status).toBe("failed");
  expect(logs.join()).toContain("job.sleep() cannot wait inside a middleware");
});

test("telemetry hears of each run's end once", async () => {
  const { db } = await openFlow();
  const ends: string[] = [];
  const queue = createQueue(schema, {
    telemetry: {
      enqueue: (_jobs, insert) => insert(),
      startAttempt: () => ({ run: (handler) => handler(), end: (how) => void ends.push(how) }),
    },
  });
  const t = testQueue(queue, db);
  const run = await t.run(queue.define("flow"), (job) => job.sleep("nap", "1h"));
  await t.advance("1h");
  await run.again();
  expect(ends).toEqual(["parked", "completed"]);
});

describe("an interrupted run", () => {
  /** Runs one job inside middleware, and notes what its handler's `catch` gets. */
  async function start(handler, options = {}) {
    const shop = await openFlow();
    const [started, unwound] = [gate(), gate()];
    const seen: unknown[] = [];
    const worker = shop
      .worker({ concurrency: 1, lease: "3s" })
      .use((_job, next) => {
        started.open();
        return next().finally(() => unwound.open(void seen.push("middleware")));
      })
      .handle(shop.flow, (job) => handler(job, seen).catch((error) => seen.push(error)))
      .handle(shop.double, () => 0);
    const { id } = await shop.flow.enqueue(shop.db, null, { maxAttempts: 1, ...options });
    await worker.start();
    await started.opened;
    return { ...shop, id, worker, seen, unwound: unwound.opened };
  }

  test.each(["stop", "cancel", "timeout"])("by a %s frees its slot and middleware", async (how) => {
    const { db, queue, double, id, row, worker, seen, unwound } = await start(
      (job) => Promise.all([job.sleep("nap", "1h"), job.step("stuck", never)]),
      how === "timeout" ? { timeout: 200 } : {},
    );
    if (how === "stop") await worker.stop({ grace: 0 });
    if (how === "cancel") await queue.cancel(db, id);
    await unwound;
    expect(seen).toEqual(["middleware"]);
    if (how !== "stop") await double.waitFor(db, (await double.enqueue(db, 1)).id);
    const status = { stop: "pending", cancel: "cancelled", timeout: "failed" }[how];
    await eventually(async () => expect((await row(id)).status).toBe(status));
  });

  test.each(["earlier", "later"])("ends at a wait that was made %s, uncaught", async (made) => {
    const waiting = gate();
    const { worker, seen, unwound } = await start(async (job, seen) => {
      const earlier = job.sleep("earlier", "1h");
      await job.step("barrier", () => {});
      waiting.open();
      await aborted(job.signal);
      await new Promise(setImmediate);
      seen.push("work");
      await (made === "earlier" ? earlier : job.sleep("later", "1h"));
    });
    await waiting.opened;
    await worker.stop({ grace: 0 });
    await unwound;
    expect(seen).toEqual(["work", "middleware"]);
  });
});

postgresTest.each([
  ["stores the wait", /"kind":"sleep"/],
  ["looks at it", /as question/],
  ["takes the message", /taken as/],
  ["reads earlier steps", /job\.head, step/],
])("an outage as the worker %s reaches no catch and spends no attempt", async (_, statement) => {
  const { url, db, t, flow, worker, note, row } = await openFlow();
  const proxy = await FaultyProxy.start(url);
  onTestFinished(() => proxy.close());
  const far = connect(proxy.url);
  far.$client.on("error", () => {});
  const caught: unknown[] = [];
  const working = worker({}, far).handle(flow, async (job) => {
    try {
      // A small log would come with the claim.
      await job.step("large", () => "x".repeat(20_000));
      await job.sleep("nap", "1h");
      return (await job.receive("answer", note)).data;
    } catch (error) {
      caught.push(error);
    }
  });
  const completed = nextEvents(working, "completed");
  const { id } = await flow.enqueue(db, null, { maxAttempts: 1 });
  await note.send(db, id, "yes");
  const cut = proxy.next("request", statement, "cut");
  await t.advance("1d", working);
  await Promise.all([cut, completed]);
  expect(caught).toEqual([]);
  expect(await row(id)).toMatchObject({ result: "yes", failures: 0 });
});

test("middleware's next() gives the outcome, and the job's result stays the handler's", async () => {
  const { db, t, flow, worker, row } = await openFlow();
  const outcomes: string[] = [];
  const working = worker()
    .use(async (_job, next) => void outcomes.push(await next()))
    .handle(flow, async (job) => {
      if (job.payload === "again") return outcomes.includes("snoozed") ? "done" : job.snooze(0);
      await job.sleep("nap", "1h");
      return job.restart("again");
    });
  const { id } = await flow.enqueue(db);
  await t.advance("2h", working);
  expect([outcomes, (await row(id)).result]).toEqual([
    ["parked", "restarted", "snoozed", "completed"],
    "done",
  ]);
});
