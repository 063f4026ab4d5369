// Quick jobs of a limited name are prefetched, within half of each limit.
import { randomUUID } from "node:crypto";
import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { expect, test } from "vitest";
import * as schema from "../../../examples/shop/schema.js";
import { createClaimer } from "../../../src/core/claim/claimer.js";
import { specOf } from "../../../src/core/define/registry.js";
import { MANY_KEYS } from "../../../src/features/limits/shares.js";
import { eventually, gate, nextEvents } from "../../support/events.js";
import { setClock } from "../../support/internals.js";
import { range } from "../../support/queue-checks.js";
import { openShop, postgresTest } from "../../support/shop.js";

const NOON = Date.parse("2040-01-01T12:00:00Z");
const byLetter = (payload: string) => payload[0];

/** A limited name with these jobs, at a stopped clock. `take` claims as a worker does. */
async function limited(options, payloads: string[]) {
  const shop = await openShop();
  const move = setClock(shop.queue, NOON);
  const call = shop.queue.define<string>("call", options);
  await call.enqueueMany(shop.db, payloads);
  const claimer = createClaimer(specOf("test", call));
  const take = async (size: number, how: "prefetch" | "for free slots") => {
    const worker = { prefetch: how === "prefetch", payloadCap: undefined, avoidLosses: undefined };
    const { rows } = await claimer.claim(shop.db, size, {
      token: randomUUID(),
      lease: 6e4,
      worker,
    });
    return rows.map(({ payload }) => JSON.parse(payload as string)).join("");
  };
  return { ...shop, call, move, take };
}

test.for([
  { limit: { concurrency: 7 } },
  { limit: { rate: { max: 7, per: "1m" } } },
  { keyLimit: { key: byLetter, concurrency: 7 } },
  { keyLimit: { key: byLetter, rate: { max: 7, per: "1m" } } },
])("prefetches get half of %j, and free slots the rest", async (options) => {
  const { take } = await limited(options, Array(20).fill("a"));
  expect(await take(20, "prefetch")).toBe("aaa");
  expect(await take(20, "prefetch")).toBe("");
  expect(await take(20, "for free slots")).toBe("aaaa");
});

test("the jobs of one claim come in their keys' turns", async () => {
  const { take } = await limited({ keyLimit: { key: byLetter } }, [..."aaaabbbc"]);
  expect(await take(7, "prefetch")).toBe("abcabab");
});

test("a job that is prefetched counts against a rate from the latest time it can start", async () => {
  const { take, move } = await limited({ limit: { rate: { max: 4, per: 1_000 } } }, [
    ..."aaaaaaaa",
  ]);
  expect([await take(2, "prefetch"), await take(2, "for free slots")]).toEqual(["aa", "aa"]);
  move(NOON + 1_299);
  expect(await take(4, "for free slots")).toBe("aa");
  move(NOON + 1_301);
  expect(await take(4, "for free slots")).toBe("aa");
});

test("a key's window is not forgotten while a job that was prefetched counts in it", async () => {
  const keyLimit = { key: byLetter, rate: { max: 4, per: 1_000 } };
  const { db, take, move, call, worker } = await limited({ keyLimit }, [..."aaaaaaaa"]);
  expect([await take(2, "prefetch"), await take(2, "for free slots")]).toEqual(["aa", "aa"]);
  move(NOON + 1_100);
  // With the name paused, a drain only tidies.
  await call.pause(db);
  await worker()
    .handle(call, () => {})
    .drain();
  await call.resume(db);
  expect(await take(4, "for free slots")).toBe("aa");
});

postgresTest("three workers use each rate to the full, and then rest", async () => {
  const { db, queue, worker, logs } = await openShop();
  const call = queue.define<string>("call", {
    limit: { rate: { max: 500, per: "1h" } },
    keyLimit: { key: byLetter, rate: { max: 200, per: "1h" } },
  });
  await call.enqueueMany(db, [...`${"a".repeat(400)}${"b".repeat(400)}${"c".repeat(100)}`]);
  let reads = 0;
  const logger = {
    logQuery(text: string) {
      if (text.includes("'runningNow'")) reads++;
    },
  };
  const counting = drizzle(db.$client, { schema, logger });
  const started = { a: 0, b: 0, c: 0 };
  const workers = range(3).map(() =>
    worker({ concurrency: 4, pollInterval: "1h" }, counting).handle(
      call,
      (job) => void started[job.payload]++,
    ),
  );
  const completed = nextEvents(workers, "completed", 500);
  await Promise.all(workers.map((each) => each.start()));
  await completed;

  expect(reads).toBeGreaterThan(0);
  // A busy loop would read the limit during any run of other queries.
  await eventually(async () => {
    const before = reads;
    for (const _ of range(200)) await db.execute(sql`select`);
    expect(reads).toBe(before);
  });
  expect(started).toEqual({ a: 200, b: 200, c: 100 });
  expect(logs).toEqual([]);
});

postgresTest("when quick jobs turn slow, three workers run just the limit's number", async () => {
  const { db, queue, worker } = await openShop();
  const call = queue.define<number>("call", { limit: { concurrency: 10 } });
  await call.enqueueMany(db, range(300));
  const go = gate();
  let [running, most] = [0, 0];
  const workers = range(3).map(() =>
    worker({ concurrency: 4 }).handle(call, async (job) => {
      most = Math.max(most, ++running);
      await (job.payload < 200 ? new Promise(setImmediate) : go.opened);
      running--;
    }),
  );
  const [quick, all] = [200, 300].map((count) => nextEvents(workers, "completed", count));
  await Promise.all(workers.map((each) => each.start()));
  await quick;
  await eventually(() => expect(running).toBe(10));
  go.open();
  await all;
  expect(most).toBe(10);
});

test("a key beyond the half of its rate keeps getting turns beside a backlog of quick jobs", async () => {
  const { db, queue, worker } = await openShop();
  const keyLimit = { key: (key) => key, rate: { max: 400, per: "1h" } };
  const call = queue.define("call", { keyLimit });
  await call.enqueueMany(db, Array(210).fill("busy"));
  await call.claim(db, { limit: 200 });
  await call.enqueueMany(
    db,
    range(8_000).map((n) => `key ${n % 50}`),
  );

  const order = [];
  await worker({ concurrency: 2 })
    .handle(call, (job) => void order.push(job.payload))
    .drain();

  // Prefetches take up to 2,000 jobs, and the first two a few dozen.
  expect(order.indexOf("busy")).toBeLessThan(100);
  expect(order.slice(0, 7_000).filter((key) => key === "busy").length).toBeGreaterThan(1);
});

test("with many keys, a prefetch takes the whole concurrency of some, and leaves the others", async () => {
  const keys = range(2 * MANY_KEYS + 10).map((n) => `${1_000 + n},`);
  const keyLimit = { key: (key) => key, concurrency: 2 };
  const { take } = await limited({ keyLimit }, [...keys, ...keys, ...keys]);
  const part = (n) => keys.slice(n * MANY_KEYS, (n + 1) * MANY_KEYS).join("");
  // The first claim finds out that there are many keys.
  expect(await take(2_000, "prefetch")).toBe(part(0));
  expect(await take(2_000, "prefetch")).toBe(part(1) + part(1));
  // The last few keys keep half of their limit for free slots.
  expect(await take(2_000, "prefetch")).toBe(part(2));
});
