// `job.stream`, and its chunks as a watcher sees them.
import { PermanentError } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { jobChunks } from "../../../../examples/shop/schema.js";
import { collect, eventually, gate } from "../../../support/events.js";
import { launch } from "../../../support/processes.js";
import { FaultyProxy } from "../../../support/proxy.js";
import { allAttempts, expireLeases, range, statuses } from "../../../support/queue-checks.js";
import { connect, postgresTest } from "../../../support/shop.js";
import { openFlow } from "../support.js";

async function* chunks(...values: unknown[]) {
  yield* values;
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

    expect(await collect(flow.watch(db, id, { after: first.cursor }))).toEqual([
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

      expect(brief([...before, ...(await collect(events))])).toEqual([
        "lost",
        "words",
        "RESET",
        "new",
        "words",
      ]);
      expect(brief(await collect(flow.watch(db, id, { after: before.at(-1).cursor })))).toEqual([
        "RESET",
        "new",
        "words",
      ]);
      expect(brief(await collect(flow.watch(db, id)))).toEqual(["new", "words"]);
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
    expect(brief(await collect(flow.watch(db, id)))).toEqual(["a", "b"]);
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
    expect([closed, brief(await collect(flow.watch(db, id)))]).toEqual([1, ["a"]]);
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
    expect(brief(await collect(flow.watch(db, id)))).toEqual(["last"]);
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
    expect(brief(await collect(events))).toEqual(["RESET", "two"]);
    expect(brief(await collect(flow.watch(db, id, { after: cursor })))).toEqual(["RESET", "two"]);
    expect(brief(await collect(flow.watch(db, id)))).toEqual(["two"]);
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
    expect(brief(await collect(flow.watch(db, id)))).toEqual(range(5));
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
    const events = await collect(flow.watch(db, id));
    expect([brief(events), events.at(-1).status]).toEqual([range(2_500), "completed"]);
  });
});
