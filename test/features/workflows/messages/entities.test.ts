// `match`, `job.restart` and `sendOrEnqueue`.
import { eq, sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { jobMessages, jobs } from "../../../../examples/shop/schema.js";
import { eventually, gate, nextEvents } from "../../../support/events.js";
import { allFinished } from "../../../support/jobs.js";
import { launch } from "../../../support/processes.js";
import {
  allAttempts,
  allJobs,
  errorOf,
  inboxOf,
  placeOrder,
  range,
  statuses,
  stepsOf,
} from "../../../support/queue-checks.js";
import { postgresTest } from "../../../support/shop.js";
import { begin as openTransaction } from "../../../support/transactions.js";
import { openFlow } from "../support.js";

describe("match", () => {
  test("keeps a double click from approving the next tool, and such a message wakes nothing", async () => {
    const { db, queue, begin } = await openFlow();
    const approved = queue.message("approved", z.object({ call: z.number(), by: z.string() }));
    let runs = 0;
    const { id, worker, state } = await begin(async (job) => {
      runs++;
      const by: string[] = [];
      for (const call of [1, 2])
        by.push((await job.receive(call, approved, { match: { call } })).data.by);
      return by;
    });
    for (const by of ["Ada", "Ada again", "Ada once more"]) {
      await approved.send(db, id, { call: 1, by });
      await worker.drain();
    }
    expect(runs).toBe(2);
    await approved.send(db, id, { call: 2, by: "Ben" });
    await worker.drain();
    expect((await state()).result).toEqual(["Ada", "Ben"]);
    expect(await inboxOf(db)).toHaveLength(2);
  });

  test("gives each of several receives its own message, beside one with no match", async () => {
    const { db, queue, begin } = await openFlow();
    const vote = queue.message<unknown>("vote");
    const { id, worker, state } = await begin(async (job) => {
      const options = [{ match: { tags: ["a"] } }, { match: null }, { match: "text" }, {}];
      return (await Promise.all(options.map((given, n) => job.receive(n, vote, given)))).map(
        ({ data }) => data,
      );
    });
    for (const data of [7, "text", null, { tags: ["b", "a"] }]) {
      await vote.send(db, id, data);
      await worker.drain();
    }
    expect((await state()).result).toEqual([{ tags: ["b", "a"] }, null, "text", 7]);
  });

  test.each([[undefined], [{ call: undefined }], [{ call: 1n }]])(
    "%o is refused",
    async (match) => {
      const { db, begin, note } = await openFlow();
      await begin((job) => job.receive("a", note, { match }));
      expect(await statuses(db)).toEqual(["failed"]);
      expect((await allAttempts(db))[0].error.message).toMatch(/^job\.receive: "?(match|call)/);
    },
  );
});

describe("job.restart", () => {
  test("forgets the steps, and keeps the id, keys, link, creation time and unread messages", async () => {
    const { db, queue, worker, note, row, double } = await openFlow();
    const orderId = await placeOrder(db);
    const turns = queue.define("turns", {
      payload: z.object({ turn: z.number() }),
      link: () => ({ orderId }),
    });
    const seen: unknown[] = [];
    const working = worker()
      .handle(double, ({ payload }) => 2 * payload)
      .handle(turns, async (job) => {
        const { turn } = job.payload;
        const { data } = await job.receive("message", note);
        seen.push([data, await job.call("double", double, turn), job.attempt, job.createdAt]);
        return job.restart({ turn: turn + 1 });
      });
    const restarted = nextEvents(working, "restarted", 2);
    const { id } = await turns.enqueue(db, { turn: 1 }, { uniqueKey: "u", fifoKey: "f" });
    for (const text of ["a", "b"]) await note.send(db, id, text);
    await working.drain();
    await restarted;

    const job = await row(id);
    expect(seen).toEqual([
      ["a", 2, 1, job.createdAt],
      ["b", 4, 1, job.createdAt],
    ]);
    expect(job).toMatchObject({
      status: "pending",
      payload: { turn: 3 },
      uniqueKey: "u",
      fifoKey: "f",
      orderId,
    });
    expect(await stepsOf(db)).toEqual({ message: expect.objectContaining({ status: "open" }) });
    expect(await db.$count(jobs, eq(jobs.djCaller, id))).toBe(0);
  });

  test("counts if the handler does not await it", async () => {
    const { t, flow, row } = await openFlow();
    const run = await t.run(flow, (job) => void job.restart("next"));
    expect([run.status, (await row(run.id)).payload]).toEqual(["restarted", "next"]);
  });

  test.each([
    ["a payload that does not fit", (job) => job.restart("two").catch(() => 1), /Invalid payload/],
    [
      "a step after it",
      (job) => job.restart(2).then(() => job.step("a", () => 1)),
      /after job\.restart/,
    ],
  ])("%s fails the job for good", async (_, handler, text) => {
    const { db, double, worker, row } = await openFlow();
    const { id } = await double.enqueue(db, 1, { maxAttempts: 5 });
    await worker().handle(double, handler).drain();
    expect(await row(id)).toMatchObject({ status: "failed", payload: 1 });
    expect((await allAttempts(db))[0].error.message).toMatch(text);
  });
});

test("a message that a job never read stays in its table, and shows in the event and the log", async () => {
  const { db, flow, worker, note, logs } = await openFlow();
  const working = worker().handle(flow, async (job) => {
    if (job.payload !== "none") await note.send(db, job.id, "late");
    if (job.payload === "complete") await job.complete(() => {});
  });
  const completed = nextEvents(working, "completed", 3);
  await flow.enqueueMany(db, ["return", "complete", "none"]);
  await working.drain();
  expect((await completed).sort((a, b) => a.id - b.id).map(({ unread }) => unread)).toEqual([
    1, 1, 0,
  ]);
  expect(await db.$count(jobMessages)).toBe(2);
  expect(logs).toEqual(Array(2).fill(expect.stringContaining("with 1 unread message")));
});

test("an app's own loop completes a job that has messages, and they stay in their table", async () => {
  const { db, queue, flow, note } = await openFlow();
  await note.send(db, (await flow.enqueue(db)).id, "sent");
  await note.sendOrEnqueue(db, { job: flow, uniqueKey: "u" }, "collected");
  for (const job of await flow.claim(db, { limit: 2 })) await queue.complete(db, job);
  expect([await statuses(db), await db.$count(jobMessages)]).toEqual([
    ["completed", "completed"],
    2,
  ]);
});

describe("sendOrEnqueue", () => {
  test("adds one job for a key, with its options, and commits with its transaction", async () => {
    const { db, flow, note } = await openFlow();
    const to = { job: flow, payload: "first", uniqueKey: 7, priority: 3, timeout: "1m" };
    await db
      .transaction((tx) => note.sendOrEnqueue(tx, to, "undone").then(() => tx.rollback()))
      .catch(() => {});
    const first = await note.sendOrEnqueue(db, to, "a");
    expect(await note.sendOrEnqueue(db, { ...to, payload: "second" }, "b")).toEqual({
      id: first.id,
      duplicate: true,
    });
    expect([first.duplicate, await allJobs(db)]).toMatchObject([
      false,
      [{ payload: "first", priority: 3 }],
    ]);
    expect(await inboxOf(db, first.id)).toMatchObject([{ data: "a" }, { data: "b" }]);
  });

  test.each([
    ["returns", {}, () => "done"],
    [
      "completes in a transaction",
      {},
      (job) => job.complete((tx) => placeOrder(tx).then(() => "done")),
    ],
    ["holds a fifoKey", { fifoKey: "f" }, () => "done"],
  ])("restarts a job that %s just as the message comes", async (_, options, end) => {
    const { db, flow, note, worker, row } = await openFlow();
    const to = { job: flow, uniqueKey: "u", ...options };
    const got: string[] = [];
    const { id } = await note.sendOrEnqueue(db, to, "a");
    const working = worker().handle(flow, async (job) => {
      got.push((await job.receive("next", note)).data);
      if (got.length === 1) await note.sendOrEnqueue(db, to, "b");
      return end(job);
    });
    const restarted = nextEvents(working, "restarted");
    await working.drain();
    await restarted;
    expect([got, await statuses(db), (await row(id)).result]).toEqual([
      ["a", "b"],
      ["completed"],
      "done",
    ]);
  });

  test("fails a job that then reads none", async () => {
    const { db, flow, note, worker } = await openFlow();
    let runs = 0;
    await note.sendOrEnqueue(db, { job: flow, uniqueKey: "u" }, "a");
    await worker()
      .handle(flow, () => ++runs)
      .drain();
    expect([runs, await statuses(db), await inboxOf(db)]).toMatchObject([
      2,
      ["failed"],
      [{ data: "a" }],
    ]);
    expect((await allAttempts(db))[0].error.message).toContain("job.receive()");
  });

  postgresTest.for(["commit", "rollback"])(
    "keeps the job from completing until its %s",
    async (end) => {
      const { url, db, flow, note, worker } = await openFlow();
      const to = { job: flow, uniqueKey: "u" };
      const sender = await openTransaction(url);
      const got: string[] = [];
      const sent = gate();
      await note.sendOrEnqueue(db, to, "a");
      const working = worker().handle(flow, async (job) => {
        got.push((await job.receive("next", note)).data);
        if (got.length === 1) sent.open(void (await note.sendOrEnqueue(sender.tx, to, "b")));
      });
      const drained = working.drain();
      await sent.opened;
      // The worker has tried to complete the job once it has rewritten the row.
      const version = async () => (await db.execute(sql`select xmin::text from jobs`)).rows[0].xmin;
      const seen = new Set();
      await eventually(async () => expect(seen.add(await version()).size).toBeGreaterThan(2));
      await sender[end]();
      await drained;
      expect([got, await statuses(db)]).toEqual([
        end === "commit" ? ["a", "b"] : ["a"],
        ["completed"],
      ]);
    },
  );

  postgresTest(
    "loses and doubles nothing among senders, and workers of which one is killed",
    async () => {
      const { url, db, flow, note } = await openFlow();
      await db.execute(sql`create table collected (text text)`);
      const workers = range(2).map(() =>
        launch(new URL("programs/collector.ts", import.meta.url), { url }),
      );
      await Promise.all(workers.map((child) => child.message("ready")));
      const texts = range(300).map(String);
      const left = [...texts];
      const sending = async () => {
        for (let text = left.pop(); text; text = left.pop()) {
          const send = (on) =>
            note.sendOrEnqueue(on, { job: flow, uniqueKey: Number(text) % 25 }, text);
          await (left.length % 2 ? send(db) : db.transaction(send));
          if (text === "150") await workers[0].kill();
        }
      };
      await Promise.all(range(3).map(sending));
      await allFinished(db);
      const { rows } = await db.execute(sql`select text from collected order by text::int`);
      expect(rows.map(({ text }) => text)).toEqual(texts);
      expect(new Set(await statuses(db))).toEqual(new Set(["completed"]));
    },
  );

  test.each([
    [{ uniqueKey: undefined }, /uniqueKey/],
    [{ debounce: "1s" }, /debounce/],
    [{ job: "double" }, /job must be/],
    [{ payload: "one" }, /Invalid payload/],
  ])("refuses %o, even if the key has a holder", async (bad, text) => {
    const { db, double, note } = await openFlow();
    const to = { job: double, payload: 1, uniqueKey: "u" };
    await note.sendOrEnqueue(db, to, "a");
    expect(
      (await errorOf(() => note.sendOrEnqueue(db, { ...to, ...bad } as never, "b"))).message,
    ).toMatch(text);
    expect(await inboxOf(db)).toHaveLength(1);
  });

  test("refuses a key that a finished job still throttles", async () => {
    const { db, flow, note, worker } = await openFlow();
    await flow.enqueue(db, null, { uniqueKey: "u", throttle: "1h" });
    await worker()
      .handle(flow, () => {})
      .drain();
    expect(
      (await errorOf(() => note.sendOrEnqueue(db, { job: flow, uniqueKey: "u" }, "a"))).message,
    ).toContain("throttles");
  });
});
