import { createQueue } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import * as schema from "../../../examples/shop/schema.js";
import { specOf } from "../../../src/core/define/registry.js";
import { fire } from "../../../src/features/cron/fire.js";
import { findDueSchedules } from "../../../src/features/cron/ticks.js";
import { eventually, nextEvents } from "../../support/events.js";
import { setClock } from "../../support/internals.js";
import { allJobs, placeOrder, range } from "../../support/queue-checks.js";
import { openShop, postgresTest, type ShopDb } from "../../support/shop.js";
import { begin, pagesRead, someoneWaitsForLock } from "../../support/transactions.js";
import { launchWorkers } from "../../support/worker-processes.js";

const { jobs, jobSchedules, orders } = schema;

/** A build of an app whose one job has these options. `at` drains its worker at a given time. */
function build(db: ShopDb, options: object = {}) {
  const queue = createQueue(schema);
  const moveTo = setClock(queue, "2040-01-01T00:00:30Z");
  const report = queue.define("report", options);
  const errors: unknown[] = [];
  const at = async (time: string) => {
    const ran: string[] = [];
    moveTo(`2040-${time}Z`);
    await queue
      .worker(db, { logger: false, concurrency: 1 })
      .on("error", ({ error }) => errors.push(error))
      .handle(
        report,
        ({ tick, payload }) =>
          void ran.push(`${tick.toISOString().slice(5, 16)} ${payload ?? ""}`.trim()),
      )
      .drain();
    return ran;
  };
  return { report, at, errors, moveTo };
}

describe("a schedule in the code", () => {
  test("makes one job a tick from its first start, and several can share a job", async () => {
    const { db } = await openShop();
    const { at } = build(db, {
      schedule: [
        { key: "utc", cron: "0 9 * * *", payload: "utc" },
        { key: "india", cron: "0 9 * * *", timeZone: "asia/kolkata", payload: "india" },
      ],
    });
    expect(await at("01-01T12:00:00")).toEqual([]);
    expect(await at("01-02T03:29:59.999")).toEqual([]);
    expect(await at("01-02T03:30:00")).toEqual(["01-02T03:30 india"]);
    expect(await at("01-02T03:30:00")).toEqual([]);
    expect(await at("01-02T09:00:01")).toEqual(["01-02T09:00 utc"]);
  });

  test.for([
    [undefined, ["01-01T03:00"]],
    ["all", ["01-01T01:00", "01-01T02:00", "01-01T03:00"]],
    ["none", []],
  ])("after three missed ticks, catchUp %s applies once", async ([catchUp, expected]) => {
    const { db } = await openShop();
    const { at } = build(db, { schedule: { cron: "@hourly", catchUp } });
    await at("01-01T00:30:00");
    expect(await at("01-01T03:30:00")).toEqual(expected);
    expect(await at("01-01T03:31:00")).toEqual([]);
    expect(await at("01-01T04:00:59")).toEqual(["01-01T04:00"]);
  });

  test("catchUp all has no gap in a long outage", async () => {
    const { db } = await openShop();
    const { at } = build(db, { schedule: { cron: "* * * * *", catchUp: "all" } });
    await at("01-01T00:00:30");
    const ran = await at("01-01T04:10:30");
    expect([ran.length, new Set(ran).size, ran[0], ran.at(-1)]).toEqual([
      250,
      250,
      "01-01T00:01",
      "01-01T04:10",
    ]);
  });

  // In 2040, New York's clocks skip 02:00 to 03:00 on 11 March, and repeat 01:00 to 02:00 on 4 November.
  test.for([
    [
      "03-11",
      ["03-11T06:30 01:30", "03-11T07:00 02:30"],
      ["03-12T05:30 01:30", "03-12T06:30 02:30"],
    ],
    [
      "11-04",
      ["11-04T05:30 01:30", "11-04T07:30 02:30"],
      ["11-05T06:30 01:30", "11-05T07:30 02:30"],
    ],
  ])(
    "daily at 01:30 and 02:30 runs once each when the clocks change on %s",
    async ([day, expected, nextDay]) => {
      const { db } = await openShop();
      const schedule = [1, 2].map((key) => ({
        key,
        cron: `30 ${key} * * *`,
        timeZone: "America/New_York",
        payload: `0${key}:30`,
      }));
      const { at } = build(db, { schedule });
      const ran = [];
      for (const hour of [4, 5, 6, 7, 8]) {
        for (const minute of [10, 40]) ran.push(...(await at(`${day}T0${hour}:${minute}:00`)));
      }
      expect(ran).toEqual(expected);
      expect(await at(`${nextDay[0].slice(0, 5)}T12:00:00`)).toEqual(nextDay);
    },
  );

  test("a step within the hour keeps its pace through the hour that comes twice", async () => {
    const { db } = await openShop();
    const { at } = build(db, {
      schedule: { cron: "*/30 * * * *", timeZone: "America/New_York", catchUp: "all" },
    });
    await at("11-04T04:50:00");
    expect(await at("11-04T07:00:00")).toEqual(
      ["05:00", "05:30", "06:00", "06:30", "07:00"].map((time) => `11-04T${time}`),
    );
  });

  test("stops with the last build that has it, and is forgotten in the end", async () => {
    const { db } = await openShop();
    const [old, current] = [build(db, { schedule: "@hourly" }), build(db)];
    await old.at("01-01T00:30:00");
    expect(await current.at("01-01T01:00:00")).toEqual([]);
    expect(await old.at("01-01T01:00:00")).toEqual(["01-01T01:00"]);
    expect(await current.at("06-01T00:00:00")).toEqual([]);

    await db.update(jobSchedules).set({ declaredAt: new Date("2039-01-01") });
    await current.at("06-01T00:00:00");
    expect(await db.$count(jobSchedules)).toBe(0);
  });

  test("an old build does not undo a new one's change, but a rollback takes over", async () => {
    const { db } = await openShop();
    const old = build(db, { schedule: { cron: "1 * * * *", payload: "old" } });
    const current = build(db, { schedule: { cron: "2 * * * *", payload: "new" } });
    await old.at("01-01T00:00:10");
    await current.at("01-01T00:00:20");
    expect(await old.at("01-01T00:01:00")).toEqual([]);
    expect(await old.at("01-01T00:02:00")).toEqual(["01-01T00:02 new"]);

    expect(await old.at("01-01T00:03:00")).toEqual([]);
    expect(await old.at("01-01T01:05:00")).toEqual(["01-01T01:01 old"]);
  });

  postgresTest(
    "five processes, killed and restarted, make one job a tick",
    async () => {
      const { url, db } = await openShop();
      const define = {
        beat: {
          schedule: range(10).map((key) => ({
            key,
            cron: "* * * * * *",
            catchUp: "all",
            payload: { n: key },
          })),
        },
      };
      const moreTicks = async () => {
        const before = await db.$count(jobs);
        await eventually(async () =>
          expect(await db.$count(jobs)).toBeGreaterThanOrEqual(before + 20),
        );
      };
      const { children } = await launchWorkers(5, url, define);
      await moreTicks();
      await Promise.all(children.splice(0, 2).map((child) => child.kill()));
      children.push(...(await launchWorkers(2, url, define)).children);
      await moreTicks();
      await Promise.all(children.map((child) => child.kill()));

      const rows = await allJobs(db);
      for (const n of range(10)) {
        const ticks = rows
          .filter((row) => row.payload.n === n)
          .map((row) => +row.tickAt)
          .sort();
        expect(ticks.length).toBeGreaterThanOrEqual(3);
        expect(ticks).toEqual(ticks.map((_, index) => ticks[0] + 1_000 * index));
      }
      expect(children.map((child) => child.output).join("")).toBe("");
    },
    180_000,
  );
});

describe("a schedule at run time", () => {
  test("is added and removed with its transaction", async () => {
    const { db } = await openShop();
    const { report, at } = build(db);
    const rolledBack = (action) =>
      expect(db.transaction((tx) => action(tx).then(() => tx.rollback()))).rejects.toThrow(
        "Rollback",
      );
    await rolledBack((tx) => report.schedule(tx, "lost", { cron: "@hourly", payload: "lost" }));
    await db.transaction((tx) => report.schedule(tx, 7, { cron: "@hourly", payload: "kept" }));
    await rolledBack((tx) => report.unschedule(tx, 7));
    expect(await at("01-01T01:00:00")).toEqual(["01-01T01:00 kept"]);

    expect([await report.unschedule(db, 7), await report.unschedule(db, 7)]).toEqual([true, false]);
    expect(await at("01-01T02:00:00")).toEqual([]);
  });

  test("can be saved again or changed, and no tick is skipped or repeated", async () => {
    const { db } = await openShop();
    const { report, at, moveTo } = build(db);
    const save = (cron, payload) => report.schedule(db, "a", { cron, payload });
    await save("@hourly", 1);
    moveTo("2040-01-01T01:00:05Z");
    await save("@hourly", 2);
    expect(await at("01-01T01:00:10")).toEqual(["01-01T01:00 2"]);
    await save("@hourly", 3);
    expect(await at("01-01T01:00:20")).toEqual([]);

    moveTo("2040-01-01T02:00:05Z");
    await save("30 * * * *", 4);
    expect(await at("01-01T02:00:10")).toEqual(["01-01T02:00 4"]);
    expect(await at("01-01T03:00:00")).toEqual(["01-01T02:30 4"]);
  });

  test("wakes a worker that would not have polled", async () => {
    const { db, queue, worker } = await openShop();
    const beat = queue.define("beat");
    const beating = worker({ pollInterval: "1h" }).handle(beat, () => {});
    await beating.start();
    await Promise.all([
      nextEvents(beating, "completed", 2),
      beat.schedule(db, "a", { cron: "* * * * * *" }),
    ]);
    expect((await allJobs(db)).map((job) => job.tickAt.getMilliseconds()).slice(0, 2)).toEqual([
      0, 0,
    ]);
  });

  test("fills links and limit keys, and one that can make no job stops no other", async () => {
    const { db } = await openShop();
    const { report, at, errors } = build(db, {
      payload: z.number(),
      link: (orderId) => ({ orderId }),
      keyLimit: { key: (orderId) => orderId },
    });
    for (const _ of range(5)) {
      const id = await placeOrder(db);
      await report.schedule(db, id, { cron: "@hourly", payload: id });
    }
    await db.delete(orders).where(eq(orders.id, 2));
    await db.update(jobSchedules).set({ payload: "stale" }).where(eq(jobSchedules.key, "3"));
    await db.update(jobSchedules).set({ cron: "often" }).where(eq(jobSchedules.key, "4"));

    expect(await at("01-01T01:00:00")).toEqual(["01-01T01:00 1", "01-01T01:00 5"]);
    expect(errors).toHaveLength(3);
    expect((await allJobs(db)).map((job) => `${job.orderId} ${job.limitKey}`).sort()).toEqual([
      "1 1",
      "5 5",
    ]);
  });

  postgresTest("whose row is locked holds up neither the others nor a drain", async () => {
    const { url, db } = await openShop();
    const { report, at } = build(db);
    for (const key of ["a", "b"]) await report.schedule(db, key, { cron: "@hourly", payload: key });
    const app = await begin(url);
    await report.unschedule(app.tx, "a");
    expect(await at("01-01T01:00:00")).toEqual(["01-01T01:00 b"]);
    await app.rollback();
    expect(await at("01-01T01:00:00")).toEqual(["01-01T01:00 a"]);
  });

  postgresTest(
    "10,000 take a few statements for a shared tick, and a few pages between ticks",
    async () => {
      const { url, db, queue, worker } = await openShop();
      const moveTo = setClock(queue, "2040-01-01T00:30:00Z");
      const report = queue.define("report");
      await report.pause(db);
      await report.schedule(db, 0, { cron: "@hourly", timeZone: "Europe/Berlin", payload: 0 });
      await db.execute(sql`
      insert into job_schedules (name, key, cron, time_zone, catch_up, payload, next_tick_at)
      select name, n, cron, time_zone, catch_up, to_jsonb(n), next_tick_at
      from job_schedules, generate_series(1, 9999) as n`);
      await db.execute(sql`analyze job_schedules`);

      const { tables } = specOf("test", report);
      const poll = (tx) => findDueSchedules(tx, tables, [{ name: "report", declared: [] }]);
      expect(await pagesRead(url, poll)).toBeLessThan(30);

      let statements = 0;
      const counted = drizzle(db.$client, { logger: { logQuery: () => statements++ } });
      moveTo("2040-01-01T01:00:00Z");
      await Promise.all(
        range(2).map(() =>
          worker({}, counted)
            .handle(report, () => {})
            .drain(),
        ),
      );
      await worker()
        .handle(report, () => {})
        .drain();
      const { rows } = await db.execute(
        sql`select count(*)::int as jobs, count(distinct payload)::int as customers from jobs`,
      );
      expect(rows).toEqual([{ jobs: 10_000, customers: 10_000 }]);
      expect(statements).toBeLessThan(300);
    },
    180_000,
  );
});

describe("a schedule that changes as it ticks", () => {
  const JUST_BEFORE = "01-01T00:59:59.900";

  /** An hourly schedule, and a change to it that reads the clock just before 01:00. */
  async function hourly(db: ShopDb, source: string, changed: object) {
    const before = { cron: "@hourly", payload: "old" };
    const after = { ...changed, payload: "new" };
    const inCode = source === "a new build";
    const old = build(db, inCode ? { schedule: before } : {});
    const current = build(db, inCode ? { schedule: after } : {});
    await (inCode ? old.at("01-01T00:30:00") : old.report.schedule(db, "default", before));
    current.moveTo(`2040-${JUST_BEFORE}Z`);
    const change = () =>
      inCode ? current.at(JUST_BEFORE) : current.report.schedule(db, "default", after);

    // A worker's round at 01:00, in two halves so that the change can come between them.
    const spec = specOf("test", old.report);
    const findTick = async () => {
      old.moveTo("2040-01-01T01:00:00Z");
      const names = [{ name: "report", declared: ["default"] }];
      const { due, now } = await findDueSchedules(db, spec.tables, names);
      expect(due).toHaveLength(1);
      return (tx) => fire(tx, spec, due, now, (_, error) => expect.unreachable(String(error)));
    };
    return { at: current.at, change, findTick };
  }

  describe.for(["schedule()", "a new build"])("by %s", (source) => {
    postgresTest.for([
      ["latest", "01:00:01", [], "01:10"],
      ["none", "01:00:01", [], "01:10"],
      ["all", "01:00:01", [], "01:10"],
      ["latest", "01:20:01", ["01-01T01:20 new"], "01:30"],
      ["all", "01:20:01", ["01-01T01:10 new", "01-01T01:20 new"], "01:30"],
    ])(
      "does not repeat the tick that it waited for (catchUp %s, next round at %s)",
      async ([catchUp, time, later, next]) => {
        const { url, db } = await openShop();
        const { at, change, findTick } = await hourly(db, source, {
          cron: "*/10 * * * *",
          catchUp,
        });
        const fireTick = await findTick();
        const worker = await begin(url);
        await fireTick(worker.tx);
        const changing = change();
        await someoneWaitsForLock(db);
        await worker.commit();
        await changing;

        expect(await at(`01-01T${time}`)).toEqual(["01-01T01:00 old", ...later]);
        expect(await at(`01-01T${next}:00`)).toEqual([`01-01T${next} new`]);
      },
    );

    postgresTest("keeps the tick if the worker that it waited for dies", async () => {
      const { url, db } = await openShop();
      const { at, change, findTick } = await hourly(db, source, { cron: "*/10 * * * *" });
      const fireTick = await findTick();
      const worker = await begin(url);
      await fireTick(worker.tx);
      const changing = change();
      await someoneWaitsForLock(db);
      await worker.rollback();
      await changing;
      expect(await at("01-01T01:00:01")).toEqual(["01-01T01:00 new"]);
    });

    test("fires the tick once if a worker has read it but not yet fired it", async () => {
      const { db } = await openShop();
      const { at, change, findTick } = await hourly(db, source, { cron: "*/10 * * * *" });
      const fireTick = await findTick();
      await change();
      await fireTick(db);
      expect(await at("01-01T01:00:01")).toEqual(["01-01T01:00 new"]);
    });
  });

  postgresTest("keeps a tick of the old times that comes due while it is saved", async () => {
    const { db } = await openShop();
    const { report, at, moveTo } = build(db);
    await report.schedule(db, "a", { cron: "@hourly" });
    moveTo(`2040-${JUST_BEFORE}Z`);
    // The first statement reads the clock, and the tick comes before the second.
    const slow = drizzle(db.$client, { logger: { logQuery: () => moveTo("2040-01-01T01:00Z") } });
    await report.schedule(slow, "a", { cron: "30 * * * *" });
    expect(await at("01-01T01:00:01")).toEqual(["01-01T01:00"]);
    expect(await at("01-01T01:30:00")).toEqual(["01-01T01:30"]);
  });
});
