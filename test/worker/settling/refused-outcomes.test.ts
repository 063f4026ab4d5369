import { randomUUID } from "node:crypto";
import { createQueue } from "drizzle-jobs";
import { describe, expect, onTestFinished } from "vitest";
import { z } from "zod";
import * as schema from "../../../examples/shop/schema.js";
import { POOLED_DRIVERS } from "../../support/app-pool.js";
import { migrateShop, withClient } from "../../support/databases.js";
import { nextEvents } from "../../support/events.js";
import { allFinished } from "../../support/jobs.js";
import { poolOn } from "../../support/pools.js";
import { allAttempts, errorOf, range } from "../../support/queue-checks.js";
import {
  addOrders,
  count,
  credit,
  onJobUpdate,
  rows,
  states,
  totals,
  untilCount,
} from "../../support/rows.js";
import { connect, openShop, postgres, postgresTest } from "../../support/shop.js";

const onServer = (text) => withClient(postgres.url, (client) => client.query(text));

const newName = () => `drizzle_jobs_${randomUUID().replaceAll("-", "")}`;

describe("an outcome that the database refuses", () => {
  postgresTest.for([
    [
      "a constraint",
      (db) => rows(db, `alter table jobs add constraint app_rule check (result <> '7')`),
    ],
    ["a trigger", (db) => onJobUpdate(db, "new.result = '7'", "raise 'against app_rule'")],
  ])("by %s fails that job alone, with the cause", async ([, addRule]) => {
    const { db, queue, worker } = await openShop();
    await addRule(db);
    const job = queue.define("job", { backoff: 0, result: z.number() });
    await job.enqueueMany(db, range(20));

    let runs = 0;
    const running = worker().handle(job, ({ payload }) => ++runs && payload);
    const [[failed]] = await Promise.all([nextEvents(running, "failed"), running.drain()]);

    expect(runs).toBe(20);
    expect(await count(db, "status = 'completed'")).toBe(19);
    expect((await states(db))[7]).toEqual({ status: "failed", attempt: 1, failures: 1, lost: 0 });
    expect(failed.error.message).toContain("app_rule");
    expect(await allAttempts(db)).toMatchObject([
      { error: { message: expect.stringContaining("app_rule") } },
    ]);
  });

  async function runInLatin1(handler) {
    const name = newName();
    await onServer(`create database ${name} template template0 encoding 'LATIN1' locale 'C'`);
    onTestFinished(() => onServer(`drop database ${name} with (force)`));
    const url = Object.assign(new URL(postgres.url), { pathname: name }).href;
    await migrateShop(url);
    const db = connect(url, { options: "-c client_encoding=UTF8" });
    const queue = createQueue(schema);
    const job = queue.define("job", { backoff: 0, maxAttempts: 2, result: z.string() });
    await job.enqueue(db);

    await queue.worker(db, { logger: false }).handle(job, handler).drain();
    const errors = (await allAttempts(db)).map(({ error }) => error.message);
    return { ...(await states(db))[0], errors };
  }

  postgresTest("for a result that LATIN1 cannot hold fails for good, with the cause", async () => {
    const errors = [expect.stringContaining("LATIN1")];
    expect(await runInLatin1(() => "can’t")).toMatchObject({ status: "failed", lost: 0, errors });
  });

  postgresTest("does not come of an error's text, which LATIN1 gets escaped", async () => {
    const errors = Array(2).fill("can\\u2019t");
    const end = await runInLatin1(() => Promise.reject(new Error("can’t")));
    expect(end).toMatchObject({ status: "failed", lost: 0, errors });
  });

  /** A job that throws once, after the worker's role has lost its right to record that. */
  async function revokedMidway() {
    const role = newName();
    await onServer(`create role ${role}`);
    onTestFinished(() => onServer(`drop role ${role}`));
    const { url, db, queue, worker, logs } = await openShop();
    await rows(db, `grant all on all tables in schema public to ${role}`);
    const job = queue.define("job", { maxAttempts: 1 });
    await job.enqueue(db);

    const runs = [];
    const running = worker({ lease: 1_000 }, connect(url, { options: `-c role=${role}` }));
    running.handle(job, async ({ attempt }) => {
      runs.push(attempt);
      await rows(db, `revoke insert on job_attempts from ${role}`);
      throw new Error("out of stock");
    });
    const grant = () => rows(db, `grant insert on job_attempts to ${role}`);
    return { db, running, runs, logs, grant };
  }

  postgresTest("for a revoked grant makes drain reject", async () => {
    const { running, runs } = await revokedMidway();
    const error = await errorOf(() => running.drain());
    expect(error.message).toMatch(/permission denied.*job_attempts/);
    expect(runs).toEqual([1]);
  });

  postgresTest("for a revoked grant is kept by a started worker, which says so", async () => {
    const { db, running, runs, logs, grant } = await revokedMidway();
    await Promise.all([nextEvents(running, "error"), running.start()]);
    await untilCount(db, "locked_until > locked_at + interval '2s'", 1);
    const cause = expect.stringMatching(/permission denied.*job_attempts/);
    expect(running.health()).toMatchObject({ alive: true, connected: false, problem: cause });
    expect(logs).toEqual([cause]);

    await Promise.all([nextEvents(running, "failed"), grant()]);
    expect(await allAttempts(db)).toMatchObject([{ error: { message: "out of stock" } }]);
    expect(runs).toEqual([1]);
    expect(running.health()).toEqual({ alive: true, connected: true, running: 0 });
  });
});

describe.for(POOLED_DRIVERS)("a connection of %s that is cut spends no attempt", (driver) => {
  postgresTest.for([
    ["before the job's own write", (job, fn) => job.complete(fn)],
    [
      "before the callback's query",
      (job, fn) => job.complete((tx) => fn(tx).then(() => rows(tx, "select"))),
    ],
    ["in a step", (job, fn) => job.step("pay", fn, { transaction: true })],
  ])("%s", async ([, transact]) => {
    const { url, db, queue, worker } = await openShop();
    const pool = poolOn(driver, url).db;
    await addOrders(db, 1);
    const job = queue.define("pay", { maxAttempts: 1, backoff: 0 });
    await job.enqueue(db);

    let callbacks = 0;
    const pay = async (tx) => {
      await credit(tx, 1);
      if (callbacks++ > 0) return;
      await rows(
        db,
        `select pg_terminate_backend(pid, 10000) from pg_locks
         where relation = 'orders'::regclass and mode = 'RowExclusiveLock'
           and database = (select oid from pg_database where datname = current_database())`,
      );
    };
    await worker({ pollInterval: 50 }, pool)
      .handle(job, (held) => transact(held, pay))
      .start();

    await allFinished(db);
    expect(await states(db)).toMatchObject([{ status: "completed", failures: 0, lost: 0 }]);
    expect(callbacks).toBe(2);
    expect(await totals(db)).toEqual([1]);
  });
});
