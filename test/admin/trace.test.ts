import { createAdmin } from "drizzle-jobs/admin";
import { expect, test } from "vitest";
import { openFlow } from "../features/workflows/support.js";
import { range } from "../support/queue-checks.js";

async function open() {
  const shop = await openFlow();
  return { ...shop, admin: createAdmin(shop.queue, shop.db) };
}

test("a trace has each step, retry, race and call, with its value or error", async () => {
  const { admin, begin, db, double, note, t } = await open();
  const { id, worker } = await begin(async (job) => {
    await job.step("plain", () => ({ n: 1 }));
    const flaky = ({ attempt }) => {
      if (attempt < 3) throw new Error(`Try ${attempt}`);
    };
    await job.step("flaky", flaky, { maxAttempts: 3, backoff: "1m" });
    await job.step("caught", () => Promise.reject(new Error("No"))).catch(() => {});
    await job.race("race", {
      answered: (job) => job.receive("ask", note, { match: "yes" }),
      late: (job) => job.sleep("deadline", "1d"),
    });
    await job.call("one", double, 4);
    await job.callMany("many", double, [1, -2, 3]);
  });
  expect((await admin.trace(id)).spans[1]).toMatchObject({
    state: "waiting",
    tries: [{ attempt: 1 }],
    retriedAt: null,
  });
  for (const _ of range(2)) {
    await t.advance("1m");
    await worker.drain();
  }
  await note.send(db, id, "no");
  await note.send(db, id, "yes");
  await worker.drain();

  const trace = await admin.trace(id);
  const tried = (attempt) => ({ attempt, error: { name: "Error", message: `Try ${attempt}` } });
  expect(trace).toMatchObject({ stepCount: 8, failedCount: 3, folds: [], inbox: [{ data: "no" }] });
  expect(trace.spans).toMatchObject([
    { number: 1, name: "plain", kind: "step", state: "completed", value: { n: 1 } },
    { state: "completed", error: null, tries: [tried(1), tried(2)], retriedAt: expect.any(Date) },
    { state: "failed", kept: true, error: { message: "No" } },
    { kind: "race", winner: "answered", value: undefined },
    { race: { name: "race", branch: "answered" }, match: "yes", received: "note", value: "yes" },
    { race: { branch: "late" }, state: "lost" },
    { kind: "call", value: 8, children: { total: 1 } },
    { kind: "callMany", state: "failed", children: { counts: { failed: { value: 1 } } } },
  ]);
  expect(trace.spans[7].children.jobs[0].error.message).toBe("No double of -2");
  // The workflow has run from before its backoffs, and not only since its last claim.
  expect(trace.finishedAt - trace.startedAt).toBeGreaterThanOrEqual(120_000);
  const numbers = async (part) => (await admin.trace(id, part)).spans.map(({ number }) => number);
  expect(await numbers({ failed: true })).toEqual([2, 3, 8]);
  expect(await numbers({ find: "AN" })).toEqual([8]);
});

test("a slow step shows while it runs, with the chunks of its latest attempt", async () => {
  const { admin, db, flow, worker } = await open();
  const { id } = await flow.enqueue(db);
  let finish: () => void;
  const finished = new Promise<void>((resolve) => (finish = resolve));
  async function* words({ attempt }) {
    yield* attempt === 1 ? ["Wrong"] : ["Hel", "lo"];
    if (attempt === 1) throw new Error("Cut off");
    await finished;
  }
  async function* slowly() {
    yield { n: 1 };
    await finished;
  }
  const other = await flow.enqueue(db, "lone");
  const working = worker().handle(flow, (job) =>
    job.payload
      ? job.stream("lone", slowly)
      : job.stream("words", words, { maxAttempts: 2, backoff: 0 }),
  );
  await working.start();
  const spansOf = (id) =>
    expect.poll(async () => (await admin.trace(id)).spans, { timeout: 20_000 });
  await spansOf(id).toMatchObject([{ kind: "stream", state: "running", value: "Hello" }]);
  await spansOf(other.id).toMatchObject([{ state: "running", value: [{ n: 1 }] }]);
  finish();
  await spansOf(other.id).toMatchObject([{ state: "completed", value: [{ n: 1 }] }]);
});

test("a long trace folds what went well, and each step is in one span or fold", async () => {
  const { admin, db, flow } = await open();
  const { id } = await flow.enqueue(db);
  await db.execute(`
    insert into job_steps (job_id, name, kind, status, attempt, call_order, details, finished_at, value)
    select ${id}, 'row-' || n, 'step', case when n % 20 = 7 then 'failed' else 'completed' end, 1, n, '{}', now(),
      to_json(repeat('x', case when n = 1 then 5000 else 1 end))
    from generate_series(1, 5000) as n`);

  const { spans, folds, failedCount } = await admin.trace(id);
  const folded = folds.flatMap(({ first, last }) => range(last - first + 1).map((n) => first + n));
  const all = [...spans.map(({ number }) => number), ...folded].sort((a, b) => a - b);
  expect(all).toEqual(range(5_000).map((n) => n + 1));
  expect(spans.length + folds.length).toBeLessThan(100);
  const shown = spans.filter(({ state }) => state === "failed").length;
  expect([failedCount, folds.reduce((sum, { failed }) => sum + failed, shown)]).toEqual([250, 250]);

  expect(spans[0]).toMatchObject({ isLarge: true, value: undefined });
  expect((await admin.trace(id, { first: 1, last: 1 })).spans[0].value).toHaveLength(5_000);
  const page = await admin.trace(id, { failed: true });
  const rest = await admin.trace(id, { failed: true, first: page.spans.at(-1).number + 1 });
  expect([page.spans.length, rest.spans.length]).toEqual([150, 100]);
  await expect(admin.trace(id, { first: 5, last: 4 })).rejects.toThrow("last");
});
