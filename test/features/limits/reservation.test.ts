// How the workers of one limit keep out of each other's way.
import { randomUUID } from "node:crypto";
import { eq } from "drizzle-orm";
import { drizzle as onProxy } from "drizzle-orm/pg-proxy";
import { expect } from "vitest";
import { jobLimits } from "../../../examples/shop/schema.js";
import { createClaimer } from "../../../src/core/claim/claimer.js";
import { specOf } from "../../../src/core/define/registry.js";
import { reserve } from "../../../src/features/limits/reservation.js";
import { eventually } from "../../support/events.js";
import { setClock } from "../../support/internals.js";
import { range } from "../../support/queue-checks.js";
import { openShop, postgresTest } from "../../support/shop.js";

const LIMITS = [{ concurrency: 5_000 }, { concurrency: 5_000, group: "crm" }];

async function openLimit(limit) {
  const { db, queue } = await openShop();
  const call = queue.define("call", { limit });
  await call.enqueueMany(db, range(1_000));
  await call.claim(db);
  const spec = specOf("test", call);

  /** Gives a function that claims as a worker does. */
  function claimerOn(handle, size = 1) {
    const claimer = createClaimer(spec);
    const worker = { prefetch: false, payloadCap: undefined, avoidLosses: undefined };
    return () => claimer.claim(handle, size, { token: randomUUID(), lease: 6e4, worker });
  }
  /** Renews every reservation, so that none expires on a slow machine. */
  const renew = () =>
    db.execute(`update job_limits set expires_at = now() + interval '499 ms'
      where name = ' reservations' and expires_at is not null`);
  return { db, queue, call, spec, claimerOn, renew };
}

/** A worker before each of whose reads and claims another one, `near`, tries to claim. */
async function openRace(limit, size) {
  const shop = await openLimit(limit);
  const near = shop.claimerOn(shop.db);
  let racing = true;
  const slowly = onProxy(async (text, values) => {
    if (racing && /unchanged|runningNow/.test(text)) await shop.renew().then(near);
    return shop.db.$client.query(text, values);
  });
  const endRace = () => {
    racing = false;
  };
  return { ...shop, near, endRace, far: shop.claimerOn(slowly, size) };
}

const reservations = (db) => db.select().from(jobLimits).where(eq(jobLimits.name, " reservations"));

postgresTest.for(LIMITS)(
  "a large claim that has lost a race wins the next, under %j",
  async (limit) => {
    const { near, far, renew } = await openRace(limit, 100);
    expect(await far()).toMatchObject({ rows: [], contended: true });
    expect((await far()).rows).toHaveLength(100);
    // That claim has ended the reservation.
    await renew();
    expect((await near()).rows).toHaveLength(1);
  },
);

postgresTest("a small claim that has lost a race reserves nothing", async () => {
  const { db, far } = await openRace(LIMITS[0], 99);
  for (const _ of range(2)) expect(await far()).toMatchObject({ contended: true });
  expect(await reservations(db)).toEqual([]);
});

postgresTest("a dead worker's reservation expires, even under a stopped clock", async () => {
  const { db, queue, spec, claimerOn, renew } = await openLimit(LIMITS[0]);
  setClock(queue, Date.now() + 1_000);
  const claim = claimerOn(db);
  await reserve(db, spec);
  await renew();
  expect(await claim()).toMatchObject({ rows: [], contended: true });
  await eventually(async () => expect((await claim()).rows).toHaveLength(1));
});

postgresTest.for(LIMITS)("the app's own claim ignores a reservation, under %j", async (limit) => {
  const { db, call, spec } = await openLimit(limit);
  expect(await reserve(db, spec)).toBeDefined();
  expect(await call.claim(db)).toHaveLength(1);
});

postgresTest("a worker that finds nothing cancels its reservation, and makes no more", async () => {
  const { db, call, far, endRace } = await openRace(LIMITS[0], 100);
  expect(await far()).toMatchObject({ contended: true });
  endRace();
  await call.claim(db, { limit: 1_000 });

  expect(await far()).toMatchObject({ rows: [], more: false });
  expect(await reservations(db)).toMatchObject([{ expiresAt: null }]);
  await db.delete(jobLimits).where(eq(jobLimits.name, " reservations"));
  await far();
  expect(await reservations(db)).toEqual([]);
});

postgresTest("an idle worker leaves a limit that is in full use to those who use it", async () => {
  const { db, queue, call, claimerOn } = await openLimit({ concurrency: 2 });
  const now = Date.now() + 1_000;
  const moveTo = setClock(queue, now);
  const runOne = async () => queue.complete(db, (await call.claim(db))[0]);
  const idle = claimerOn(db);
  for (const _ of range(2)) {
    await runOne();
    expect(await idle()).toMatchObject({ rows: [], more: true });
  }
  const [taken] = (await idle()).rows;
  await queue.cancel(db, taken.id);

  moveTo(now + 100);
  expect((await claimerOn(db)()).rows).toHaveLength(1);
});
