import { execFileSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { createQueue } from "drizzle-jobs";
import { describe, expect, test } from "vitest";
import * as schema from "../../../examples/shop/schema.js";
import { proxyTo } from "../../faults/scene.js";
import { bundledProgram } from "../../support/bundles.js";
import { aborted, eventually, gate, nextEvents } from "../../support/events.js";
import { allFinished } from "../../support/jobs.js";
import { launch } from "../../support/processes.js";
import { allAttempts, errorOf, expireLeases, range } from "../../support/queue-checks.js";
import { AT_FIRST_TRY, count, rows, states, untilCount } from "../../support/rows.js";
import { connect, openShop, postgresTest } from "../../support/shop.js";

const program = (name) => new URL(`programs/${name}.ts`, import.meta.url);
const spawn = (url, input = {}) =>
  launch(program("worker"), { url, worker: { pollInterval: 50 }, ...input });

describe("jobs that have lost workers", () => {
  postgresTest("run side by side after two deploys, and hold up no other name", async () => {
    const { url, db, queue, worker } = await openShop();
    const [long, mail] = ["export", "mail"].map((name) => queue.define(name));
    await long.enqueueMany(db, range(6));
    for (const _ of range(2)) {
      const child = spawn(url);
      await child.atLeast(6, "started");
      await child.kill();
      await expireLeases(db);
    }

    const finish = gate();
    const healthy = worker({ pollInterval: 50 })
      .handle(long, () => finish.opened)
      .handle(mail, () => {});
    await Promise.all([nextEvents(healthy, "started", 6), healthy.start()]);
    await Promise.all([nextEvents(healthy, "completed"), mail.enqueue(db)]);
    finish.open();

    await allFinished(db);
    const survivor = { status: "completed", attempt: 3, failures: 0, lost: 2 };
    expect(await states(db)).toEqual([...Array(6).fill(survivor), AT_FIRST_TRY]);
  });

  postgresTest("a killer fails alone, and the jobs that died with it complete", async () => {
    const { url, db, queue, worker } = await openShop();
    const long = queue.define("export");
    const [, killer] = await long.enqueueMany(db, [1, "endless", 2, 3]);
    await rows(db, "update jobs set lost_workers = 2"); // as the test above leaves them

    for (const losses of [2, 3, 4]) {
      const apart = losses >= 3;
      const child = spawn(url, { exportsEnd: apart });
      await child.message("started", { id: killer.id });
      if (!apart) await child.atLeast(4, "started");
      await child.kill();
      const most = Math.max(...child.messages("started").map(({ beside }) => beside));
      expect({ losses, most }).toEqual({ losses, most: apart ? 0 : 3 });
      await expireLeases(db);
    }

    await worker({ pollInterval: 50 })
      .handle(long, () => {})
      .start();
    await allFinished(db);
    const ends = await states(db);
    expect(ends.map((end) => end.status)).toEqual([
      "completed",
      "failed",
      "completed",
      "completed",
    ]);
    expect(ends[1]).toMatchObject({ lost: 5, failures: 0 });
  });

  postgresTest.for([
    ["plain", {}],
    ["limit", { limit: { concurrency: 5 } }],
    ["keyLimit", { keyLimit: { key: () => "tenant", concurrency: 5 } }],
  ])("near their last loss, wait for other suspects only (%s)", async ([, options]) => {
    const { db, queue, worker } = await openShop();
    const long = queue.define("export", options);
    const mail = queue.define("mail");
    await long.enqueueMany(db, range(3).fill("suspect"));
    await rows(db, "update jobs set lost_workers = 3");

    const finish = gate();
    let suspects = 0;
    const running = worker()
      .handle(mail, () => {})
      .handle(long, ({ payload }) => (payload === "suspect" ? ++suspects && finish.opened : null));
    await Promise.all([nextEvents(running, "started"), running.start()]);
    const others = nextEvents(running, "completed", 4);
    await long.enqueueMany(db, range(2));
    await mail.enqueueMany(db, range(2));
    await others;
    expect(suspects).toBe(1);

    finish.open();
    await untilCount(db, "status = 'completed'", 7);
    expect(await count(db, "lost_workers = 3")).toBe(3);
  });

  postgresTest("get a lease that doubles with each loss", async () => {
    const { db, queue, worker } = await openShop();
    const job = queue.define("job");
    await job.enqueueMany(db, range(4));
    await rows(db, "update jobs set lost_workers = id - 1");

    const left = "round(extract(epoch from locked_until - now()) / 600)::int as leases";
    const leases = [];
    await worker({ lease: "10m" })
      .handle(job, async ({ id }) => {
        leases[id - 1] = (await rows(db, `select ${left} from jobs where id = ${id}`))[0].leases;
      })
      .drain();
    expect(leases).toEqual([1, 2, 4, 8]);
  });
});

postgresTest("two outages of a lease each count no failure and no lost worker", async () => {
  const { url, db, queue, worker } = await openShop();
  const proxy = await proxyTo(url);
  const long = queue.define("export", { maxAttempts: 1 });
  await long.enqueueMany(db, range(6));

  const signals = [];
  const running = worker({ lease: 1_000, pollInterval: 100 }, connect(proxy.url));
  running.handle(long, ({ signal }) => (signals.push(signal) <= 12 ? aborted(signal) : null));
  await running.start();
  for (const outage of [1, 2]) {
    await eventually(() => expect(signals).toHaveLength(6 * outage));
    proxy.newcomers = "cut";
    proxy.damageAll("cut");
    await Promise.all(signals.map(aborted));
    proxy.newcomers = undefined;
  }

  await allFinished(db);
  expect(await states(db)).toEqual(Array(6).fill({ ...AT_FIRST_TRY, attempt: 3 }));
  const attempts = await allAttempts(db);
  expect(attempts.map(({ outcome }) => outcome)).toEqual(Array(12).fill("lost"));
  expect(attempts[0].error.message).toMatch(/could not reach the database/);
});

describe("a handler that blocks the event loop", () => {
  const LEASE = 400;

  async function twoWorkers(url, compute) {
    const worker = { lease: LEASE, pollInterval: 50 };
    const children = range(2).map(() => spawn(url, { worker, compute }));
    await Promise.all(children.map((child) => child.message("ready")));
    return (type) => children.flatMap((child) => child.messages(type));
  }

  postgresTest("for four leases completes, and the log names the cause and the mend", async () => {
    const { url, db, queue } = await openShop();
    const messages = await twoWorkers(url);
    await queue.define("compute", { maxAttempts: 1 }).enqueue(db, 4 * LEASE);

    await allFinished(db);
    expect(await states(db)).toMatchObject([{ status: "completed", failures: 0 }]);
    expect(messages("computing").length).toBeLessThanOrEqual(4);
    expect(messages("log").map(({ text }) => text)).toContainEqual(
      expect.stringMatching(/event loop was blocked.*"compute".*`lease`/),
    );
  });

  postgresTest("runs once if its definition has a longer lease", async () => {
    const { url, db, queue } = await openShop();
    const messages = await twoWorkers(url, { lease: "1m" });
    await queue.define("compute").enqueue(db, 4 * LEASE);

    await allFinished(db);
    expect(await states(db)).toEqual([AT_FIRST_TRY]);
    expect(messages("computing")).toHaveLength(1);
  });

  postgresTest("lets no job start that was cancelled meanwhile", async () => {
    const { url, db, queue, worker } = await openShop();
    const job = queue.define("job");
    await job.enqueueMany(db, range(1_500));
    const HOLD_LIMIT = 250;

    let claimedAhead = 0;
    const script = bundledProgram(program("cancel-rest"));
    let last = Number.POSITIVE_INFINITY;
    const late = [];
    const running = worker().handle(job, async ({ id }) => {
      if (id > last) late.push(id);
      await sleep(1); // so that the other slots come free just after the block
      if (id !== 300) return;
      last = id;
      claimedAhead = Number(execFileSync(process.execPath, [script, url, id]));
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, HOLD_LIMIT + 50);
    });
    await running.drain();

    // Only with jobs claimed ahead is there anything that could start late.
    expect(claimedAhead).toBeGreaterThan(0);
    expect(late).toEqual([]);
    expect(await count(db, "status = 'cancelled'")).toBe(1_500 - last);
  });
});

describe("a definition's lease", () => {
  const minutesLeft = async (db) =>
    (
      await rows(
        db,
        "select round(extract(epoch from locked_until - now()) / 60)::int as left from jobs order by id",
      )
    ).map((row) => row.left);

  postgresTest("covers the worker's other jobs before the handler starts", async () => {
    const { db, queue, worker } = await openShop();
    const other = queue.define("other");
    const compute = queue.define("compute", { lease: "1h" });
    const seen = gate();
    const running = worker({ lease: "10m" })
      .handle(other, ({ signal }) => aborted(signal))
      .handle(compute, async () => seen.open(await minutesLeft(db)));
    await other.enqueue(db);
    await Promise.all([nextEvents(running, "started"), running.start()]);
    expect(await minutesLeft(db)).toEqual([10]);

    await compute.enqueue(db);
    expect(await seen.opened).toEqual([60, 60]);
  });

  postgresTest("may be shorter than the worker's, and is renewed in time", async () => {
    const { db, queue, worker } = await openShop();
    const job = queue.define("job", { lease: "1s" });
    await job.enqueue(db);
    const running = worker({ lease: "10m", pollInterval: "1h" });
    running.handle(job, ({ signal }) => aborted(signal));
    await Promise.all([nextEvents(running, "started"), running.start()]);

    expect(await minutesLeft(db)).toEqual([0]);
    await untilCount(db, "locked_until > locked_at + interval '1.5s'", 1);
  });

  postgresTest("is the default of claim", async () => {
    const { db, queue } = await openShop();
    const job = queue.define("job", { lease: "1h" });
    await job.enqueueMany(db, range(2));
    await job.claim(db);
    await job.claim(db, { lease: "5m" });
    expect(await minutesLeft(db)).toEqual([60, 5]);
  });

  test.for([0, -1, "soon", "6M"])("of %s is refused", async (lease) => {
    const queue = createQueue(schema);
    expect((await errorOf(() => queue.define("job", { lease }))).message).toMatch(/: lease /);
  });
});
