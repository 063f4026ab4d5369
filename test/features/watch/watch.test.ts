// `definition.watch`. The tests of `job.stream` cover its chunks.
import { PermanentError } from "drizzle-jobs";
import { drizzle } from "drizzle-orm/node-postgres";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { collect } from "../../support/events.js";
import { FaultyProxy } from "../../support/proxy.js";
import { errorOf, range } from "../../support/queue-checks.js";
import { connect, postgresTest } from "../../support/shop.js";
import { openFlow } from "../workflows/support.js";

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
    expect(await collect(events)).toMatchObject([
      { status: "failed", error: { message: "The end" } },
    ]);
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
    expect(await collect(flow.watch(far, id))).toEqual([{ type: "status", status: "cancelled" }]);
    await cut;
  });

  test("refuses another name's job, a bad cursor, and a transaction that would see no change", async () => {
    const { db, flow, double } = await openFlow();
    const { id } = await flow.enqueue(db);
    expect((await errorOf(() => collect(double.watch(db, id)))).code).toBe("UNKNOWN_JOB");
    expect(() => flow.watch(db, id, { after: "1; drop" })).toThrow(/cursor of a chunk/);
    const frozen = () =>
      db.transaction((tx) => collect(flow.watch(tx, id)), { isolationLevel: "repeatable read" });
    expect((await errorOf(frozen)).message).toContain("READ COMMITTED");
  });
});
