import { createQueue } from "drizzle-jobs";
import { expect, test } from "vitest";
import * as schema from "../../../examples/shop/schema.js";
import { openPaced } from "../../support/clocked-shop.js";
import { nextEvents } from "../../support/events.js";
import { allFinished, jobRow } from "../../support/jobs.js";
import { placeOrder, range, refusalOf } from "../../support/queue-checks.js";
import { postgresTest } from "../../support/shop.js";

const CAPPED = { uniqueKey: "key", debounce: "10m", maxWait: "20m" } as const;

test.for([
  ["alone", {}, {}],
  ["with a fifoKey and a timeout", {}, { fifoKey: "line", timeout: "1m" }],
  ["with a priority and a limit key", { keyLimit: { key: () => "a" } }, { priority: 1 }],
] as const)("maxWait counts from each job's first call, %s", async ([, defined, options]) => {
  const { db, queue, worker, t, note, ran } = await openPaced();
  const job = queue.define("job", defined);
  const runner = worker().handle(job, note);
  for (const minute of [0, 7, 14, 21, 28, 35, 42]) {
    await job.enqueue(db, minute, { ...CAPPED, ...options });
    await t.advance("7m", runner);
  }
  expect(ran()).toEqual([14, 35]);
  await t.advance("4m", runner);
  expect(ran()).toEqual([42]);
});

test("in a bulk call, each job has its own", async () => {
  const { db, queue, worker, t, note, ran } = await openPaced();
  const job = queue.define<string>("job");
  const runner = worker().handle(job, note);
  const maxWaits = { a: "20m", b: "30m", c: undefined };
  const seen = [];
  for (const round of range(5)) {
    const payloads = ["a0", `a${round}`, `b${round}`, `c${round}`];
    await job.enqueueMany(db, payloads, ([key]) => ({
      ...CAPPED,
      uniqueKey: key,
      maxWait: maxWaits[key],
    }));
    await t.advance("8m", runner);
    seen.push(ran().join());
  }
  expect(seen).toEqual(["", "", "a2", "b3", ""]);
});

postgresTest("jobs run under a stream of calls, and the last payload is among them", async () => {
  const { db, queue, worker, note, ran } = await openPaced();
  const job = queue.define("job");
  const running = worker({ pollInterval: 20 }).handle(job, note);
  let streaming = true;
  void nextEvents(running, "completed", 2).then(() => (streaming = false));
  await running.start();

  const call = (payload: string) =>
    job.enqueue(db, payload, { ...CAPPED, debounce: 150, maxWait: 150 });
  const stream = async () => {
    while (streaming) await call("stream");
  };
  await Promise.all([stream(), stream()]);
  await call("last");
  await allFinished(db);
  expect(ran()).toEqual(expect.arrayContaining(["stream", "last"]));
});

test.for([
  [{ uniqueKey: "a", maxWait: "1m" }, /maxWait needs a debounce/],
  [{ ...CAPPED, maxWait: "9m" }, /maxWait must be a duration from 10/],
  [{ ...CAPPED, maxWait: "long" }, /maxWait must be milliseconds/],
] as const)("%o is refused before any SQL", async ([options, reason]) => {
  const job = createQueue(schema).define("job");
  expect((await refusalOf((db) => job.enqueue(db, 1, options as never))).message).toMatch(reason);
});

test.for(["alone", "in bulk"])(
  "a debounced job has the options of its last call, made %s",
  async (how) => {
    const { db, queue } = await openPaced();
    const job = queue.define("job");
    const debounced = { uniqueKey: "key", debounce: "10m" } as const;
    const options = { priority: 7, maxAttempts: 2, timeout: "5s" } as const;
    const { id } = await job.enqueue(db, 1, { ...debounced, ...options });

    if (how === "alone") await job.enqueue(db, 2, debounced);
    else await job.enqueueMany(db, [2, 3], (n) => (n === 2 ? debounced : options));
    expect(await jobRow(db, id)).toMatchObject({
      payload: 2,
      priority: 0,
      maxAttempts: null,
      djOptions: null,
    });

    await job.enqueue(db, 4, { ...debounced, ...options });
    expect(await jobRow(db, id)).toMatchObject({
      priority: 7,
      maxAttempts: 2,
      djOptions: { timeout: 5_000 },
    });
  },
);

test.for(["alone", "in bulk"])(
  "a debounced job loses a link that its last call leaves out, made %s",
  async (how) => {
    const { db, queue } = await openPaced();
    const order = await placeOrder(db);
    const job = queue.define<{ orderId?: number }>("job", { link: (payload) => payload });
    const debounced = { uniqueKey: "key", debounce: "10m" } as const;
    const { id } = await job.enqueue(db, { orderId: order }, debounced);
    expect((await jobRow(db, id)).orderId).toBe(order);

    if (how === "alone") await job.enqueue(db, {}, debounced);
    else await job.enqueueMany(db, [{}, { orderId: order }], (_, n) => (n ? {} : debounced));
    expect(await jobRow(db, id)).toMatchObject({ payload: {}, orderId: null });
  },
);

test("a debounced job keeps its messages, but not the options of an earlier call", async () => {
  const { db, queue, worker, t } = await openPaced();
  const [job, note] = [queue.define("job"), queue.message("note")];
  const debounced = { uniqueKey: "key", debounce: "10m" } as const;
  const { id } = await job.enqueue(db, 1, { ...debounced, timeout: "5s" });
  await note.send(db, id, "Hello");
  await job.enqueue(db, 2, debounced);
  expect((await jobRow(db, id)).djOptions).toBeNull();

  const heard = [];
  const runner = worker().handle(job, async (run) => heard.push(await run.receive("first", note)));
  await t.advance("10m", runner);
  expect(heard).toEqual([{ name: "note", data: "Hello" }]);
});
