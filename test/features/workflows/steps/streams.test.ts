// `job.stream` and `definition.watch`.
import { PermanentError } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { jobChunks } from "../../../../examples/shop/schema.js";
import { eventually, gate } from "../../../support/events.js";
import { launch } from "../../../support/processes.js";
import { FaultyProxy } from "../../../support/proxy.js";
import {
  allAttempts,
  errorOf,
  expireLeases,
  range,
  statuses,
} from "../../../support/queue-checks.js";
import { connect, postgresTest } from "../../../support/shop.js";
import { openFlow } from "../support.js";

async function* chunks(...values: unknown[]) {
  yield* values;
}

async function all(events: AsyncIterable<unknown>) {
  const seen = [];
  for await (const event of events) seen.push(event);
  return seen;
}

/** The next events, up to one that has these fields. */
async function until(events: AsyncIterator<unknown>, fields: object) {
  const seen = [];
  do seen.push((await events.next()).value);
  while (Object.entries(fields).some(([key, value]) => seen.at(-1)[key] !== value));
  return seen;
}

const brief = (events) =>
  events.flatMap((event) =>
    event.type === "status" ? [] : event.type === "reset" ? "RESET" : event.value,
  );

describe("a stream", () => {
  postgresTest("does not start if its branch loses while it is being prepared", async () => {
    const { db, flow, worker } = await openFlow();
    const decided = gate();
    const ask = vi.fn(() => chunks("late"));
    const working = worker().handle(flow, async (job) => {
      await job.race("first", {
        asked: (job) => job.stream("answer", ask),
        cached: (job) => job.step("cache", () => {}),
      });
      decided.open();
      // This one is prepared after the loser, which has therefore had its chance by the end.
      await job.stream("next", () => chunks());
    });
    await working.start();
    await db.transaction(async (tx) => {
      // A stream first reads where the job's chunks end.
      await tx.execute(sql`lock table ${jobChunks}`);
      await flow.enqueue(db);
      await decided.opened;
    });
    await eventually(async () => expect(await statuses(db)).toEqual(["completed"]));

    expect(ask).not.toHaveBeenCalled();
  });

  test("reaches a watcher as it comes, resumes from a cursor, and is a step", async () => {
    const { db, t, flow, worker } = await openFlow();
    const go = gate();
    let runs = 0;
    const working = worker().handle(flow, async (job) => {
      const words = await job.stream("answer", async function* () {
        runs++;
        yield { z: 1, a: "\0" };
        await go.opened;
        yield* [null, "end"];
      });
      await job.sleep("nap", "1h");
      return words.length;
    });
    const { id } = await flow.enqueue(db);
    const drained = working.drain();
    const events = flow.watch(db, id);
    const [running, first] = (await until(events, { type: "chunk" })).slice(-2);
    expect([running.status, JSON.stringify(first.value)]).toEqual([
      "running",
      '{"z":1,"a":"\\u0000"}',
    ]);
    await events.return();
    go.open();
    await drained;
    await t.advance("1h", working);

    expect(await all(flow.watch(db, id, { after: first.cursor }))).toEqual([
      { type: "chunk", step: "answer", value: null, cursor: "2" },
      { type: "chunk", step: "answer", value: "end", cursor: "3" },
      { type: "status", status: "completed", result: 3 },
    ]);
    expect(runs).toBe(1);
  });

  postgresTest(
    "starts again after its worker is killed, and no watcher gets both tries as one",
    async () => {
      const { url, db, flow, worker, row } = await openFlow();
      const { id } = await flow.enqueue(db);
      const doomed = launch(new URL("programs/streamer.ts", import.meta.url), { url });
      const events = flow.watch(db, id);
      const before = await until(events, { value: "words" });
      await doomed.kill();
      await expireLeases(db);
      const heir = worker().handle(flow, (job) =>
        job.stream("answer", () => chunks("new", "words")),
      );
      await eventually(async () =>
        expect(await heir.drain().then(() => row(id))).toMatchObject({ result: ["new", "words"] }),
      );

      expect(brief([...before, ...(await all(events))])).toEqual([
        "lost",
        "words",
        "RESET",
        "new",
        "words",
      ]);
      expect(brief(await all(flow.watch(db, id, { after: before.at(-1).cursor })))).toEqual([
        "RESET",
        "new",
        "words",
      ]);
      expect(brief(await all(flow.watch(db, id)))).toEqual(["new", "words"]);
    },
  );

  postgresTest("stores no chunk twice when the answer to its write is lost", async () => {
    const { url, db, flow, worker } = await openFlow();
    const proxy = await FaultyProxy.start(url);
    onTestFinished(() => proxy.close());
    const far = connect(proxy.url);
    far.$client.on("error", () => {});
    const { id } = await flow.enqueue(db);
    // The write answers with the leases that passed the fence.
    const cut = proxy.next("reply", /\["\d+ [\da-f-]{36}"\]/, "cut");
    await worker({}, far)
      .handle(flow, (job) => job.stream("answer", () => chunks("a", "b")))
      .drain();
    await cut;
    expect(brief(await all(flow.watch(db, id)))).toEqual(["a", "b"]);
  });

  test("has attempts of its own, and its source is closed on a timeout", async () => {
    const { db, flow, begin } = await openFlow();
    let closed = 0;
    const hanging = {
      [Symbol.asyncIterator]: () => ({
        next: () => new Promise(() => {}),
        return: () => void closed++,
      }),
    };
    const { id } = await begin((job) =>
      job.stream("answer", ({ attempt }) => (attempt === 1 ? hanging : chunks("a")), {
        timeout: 1_000,
        backoff: 0,
      }),
    );
    expect([closed, brief(await all(flow.watch(db, id)))]).toEqual([1, ["a"]]);
  });

  test("keeps no row of an attempt whose last chunks were still on their way", async () => {
    const { db, begin } = await openFlow();
    async function* words({ attempt }) {
      yield `first ${attempt}`;
      await new Promise(setImmediate);
      yield `second ${attempt}`;
      if (attempt === 1) throw new Error("Overloaded");
    }
    // A nested step is tried again with no write in between.
    const { id } = await begin((job) =>
      job.step("outer", () => job.stream("answer", words, { maxAttempts: 2, backoff: 0 })),
    );
    const { rows } = await db.execute(
      `select value from job_chunks where job_id = ${id} and value is not null order by position`,
    );
    expect(rows.map(({ value }) => value)).toEqual(["first 2", "second 2"]);
  });

  test("outlasts a restart for a watcher that is behind, but not for long", async () => {
    const { db, t, flow, begin, note } = await openFlow();
    const { id, worker } = await begin(async (job) => {
      const { data } = await job.receive("question", note);
      await job.stream("answer", () => chunks(data));
      return data === "last" ? null : job.restart(null);
    });
    const events = flow.watch(db, id);
    await events.next();
    for (const text of ["one", "two"]) await note.send(db, id, text);
    await worker.drain();
    expect(brief(await until(events, { value: "two" }))).toEqual(["one", "RESET", "two"]);
    await t.advance("1h");
    for (const text of ["three", "last"]) await note.send(db, id, text);
    await worker.drain();
    expect(brief(await all(flow.watch(db, id)))).toEqual(["last"]);
    expect(await db.$count(jobChunks, sql`value::text in ('"one"', '"two"')`)).toBe(0);
    await events.return();
  });

  test("is reset after a restart that has deleted its old chunks", async () => {
    const { db, t, flow, begin } = await openFlow();
    const { id, worker } = await begin(async (job) => {
      await job.stream("answer", () => chunks(job.payload ?? "one"));
      if (job.payload) return;
      await job.sleep("nap", "1h");
      return job.restart("two");
    });
    const events = flow.watch(db, id);
    const { cursor } = (await until(events, { value: "one" })).at(-1);
    await t.advance("1h", worker);
    expect(brief(await all(events))).toEqual(["RESET", "two"]);
    expect(brief(await all(flow.watch(db, id, { after: cursor })))).toEqual(["RESET", "two"]);
    expect(brief(await all(flow.watch(db, id)))).toEqual(["two"]);
  });

  test.each([
    ["fails", (streaming) => streaming],
    ["completes", (streaming) => streaming.catch(() => {})],
  ])("that throws has all its chunks stored before its job %s", async (_, end) => {
    const { db, flow, begin } = await openFlow();
    async function* breaking() {
      for (const n of range(5)) yield await new Promise((resolve) => setImmediate(resolve, n));
      throw new PermanentError("The model has gone");
    }
    const { id } = await begin((job) => end(job.stream("answer", breaking)));
    expect(brief(await all(flow.watch(db, id)))).toEqual(range(5));
  });

  test.each([
    ["no iterable", () => "text", /async iterable/],
    ["a chunk that is no JSON", () => chunks(1, 2n), /stream\("answer"\)\[1\]/],
    ["too much", () => chunks(...range(3).map(() => "x".repeat(400_000))), /maxPayloadBytes/],
  ])("that gives %s fails the job for good", async (_, source, text) => {
    const { db, begin } = await openFlow();
    await begin((job) => job.stream("answer", source, { maxAttempts: 3 }).catch(() => {}));
    expect(await statuses(db)).toEqual(["failed"]);
    expect((await allAttempts(db))[0].error.message).toMatch(text);
  });

  test("of more chunks than one read gives comes whole, before the job's end", async () => {
    const { db, flow, begin } = await openFlow();
    const { id } = await begin((job) =>
      job.stream("answer", () => chunks(...range(2_500))).then(() => {}),
    );
    const events = await all(flow.watch(db, id));
    expect([brief(events), events.at(-1).status]).toEqual([range(2_500), "completed"]);
  });
});

describe("a watch", () => {
  test("says what the job is doing, gives its progress, and ends with it", async () => {
    const { db, t, queue, flow, worker, note } = await openFlow();
    const child = queue.define("child");
    const working = worker().handle(flow, async (job) => {
      if (job.attempt === 1) throw new Error("Not yet");
      await job.sleep("nap", "1h");
      await job.step("flaky", ({ attempt }) => attempt > 1 || Promise.reject(new Error("No")), {
        backoff: "1h",
      });
      await job.receive("answer", note);
      await job.progress({ done: 1 });
      await job.call("child", child);
      throw new PermanentError("The end");
    });
    const { id } = await flow.enqueue(db, null, { delay: "1h" });
    const events = flow.watch(db, id);
    const next = async () => (await events.next()).value;
    const status = (status, rest = {}) => ({
      type: "status",
      status,
      until: expect.any(Date),
      ...rest,
    });
    const after = async (time) => {
      await t.advance(time);
      await working.drain();
      return next();
    };
    expect(await next()).toEqual(status("queued"));
    expect(await after("1h")).toEqual(status("retrying"));
    expect(await after("1m")).toEqual(status("sleeping"));
    expect(await after("1h")).toEqual(status("retrying"));
    expect(await after("1h")).toEqual(
      status("waitingForMessage", { messages: ["note"], until: undefined }),
    );
    await note.send(db, id, "yes");
    expect(await after(0)).toEqual({ type: "progress", value: { done: 1 } });
    expect(await next()).toEqual(status("waitingForChildren", { until: undefined }));
    await working.handle(child, () => {}).drain();
    expect(await all(events)).toMatchObject([{ status: "failed", error: { message: "The end" } }]);
  });

  postgresTest(
    "shares its statements with others, and leaves nothing behind when its client goes",
    async () => {
      const { db, flow } = await openFlow();
      let statements = 0;
      const counted = drizzle(db.$client, { logger: { logQuery: () => statements++ } });
      const added = await flow.enqueueMany(db, range(100));
      const stop = new AbortController();
      const watches = added.map(({ id }, n) =>
        flow.watch(counted, id, n === 0 ? { signal: stop.signal } : {}),
      );
      await Promise.all(watches.map((events) => events.next()));
      expect(statements).toBe(1);

      vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
      onTestFinished(() => void vi.useRealTimers());
      const waiting = Promise.allSettled(watches.map((events) => events.next()));
      await new Promise(setImmediate);
      const timers = vi.getTimerCount();
      stop.abort("Gone");
      await Promise.all(watches.slice(1).map((events) => events.return()));
      expect([timers, vi.getTimerCount()]).toEqual([1, 0]);
      expect((await waiting).slice(0, 2)).toMatchObject([
        { reason: "Gone" },
        { value: { done: true } },
      ]);
    },
  );

  postgresTest("goes on through a cut connection", async () => {
    const { url, db, flow, queue } = await openFlow();
    const proxy = await FaultyProxy.start(url);
    onTestFinished(() => proxy.close());
    const far = connect(proxy.url);
    far.$client.on("error", () => {});
    const { id } = await flow.enqueue(db);
    await queue.cancel(db, id);
    const cut = proxy.next("request", /job_chunks/, "cut");
    expect(await all(flow.watch(far, id))).toEqual([{ type: "status", status: "cancelled" }]);
    await cut;
  });

  test("refuses another name's job, a bad cursor, and a transaction that would see no change", async () => {
    const { db, flow, double } = await openFlow();
    const { id } = await flow.enqueue(db);
    expect((await errorOf(() => all(double.watch(db, id)))).code).toBe("UNKNOWN_JOB");
    expect(() => flow.watch(db, id, { after: "1; drop" })).toThrow(/cursor of a chunk/);
    const frozen = () =>
      db.transaction((tx) => all(flow.watch(tx, id)), { isolationLevel: "repeatable read" });
    expect((await errorOf(frozen)).message).toContain("READ COMMITTED");
  });
});
