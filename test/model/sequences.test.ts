import { type ClaimedJob, PermanentError } from "drizzle-jobs";
import { and, eq, sql } from "drizzle-orm";
import fc from "fast-check";
import { expect, test } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { registryOf } from "../../src/core/define/registry.js";
import { release } from "../../src/core/settle/settle.js";
import { openShop } from "../support/shop.js";
import { type Claim, MAX_ATTEMPTS, MAX_LOST_WORKERS, Model } from "./model.js";

const { jobs, jobAttempts } = schema;
const SNOOZES = { now: 0, later: 3_600_000, "its old place": null };

// Mostly one name, and recent jobs and claims, so that a job lives through many steps.
const name = fc.constantFrom("a", "a", "a", "b");
const back = fc.constantFrom(0, 0, 0, 0, 1, 1, 2, 5);
const rarely = fc.constantFrom(false, false, false, false, true);
const kind = (weight: number, op: string, fields = {}) => ({
  weight,
  arbitrary: fc.record({ op: fc.constant(op), back, ...fields }),
});
const anyStep = fc.oneof(
  kind(2, "enqueue", { name, priority: fc.constantFrom(0, 0, 1, -1), later: rarely }),
  kind(7, "claim", { name, limit: fc.integer({ min: 1, max: 3 }) }),
  kind(1, "extend"),
  kind(4, "expire"),
  kind(1, "complete"),
  kind(4, "fail", { permanent: rarely }),
  kind(2, "snooze", { until: fc.constantFrom(...Object.keys(SNOOZES)) }),
  kind(1, "cancel"),
  kind(2, "retry"),
);

test("any sequence of operations leaves the tables as the model has them", async () => {
  const { db, queue } = await openShop();
  const { tables } = registryOf("test", queue).settings;
  const options = { maxAttempts: MAX_ATTEMPTS, maxLostWorkers: MAX_LOST_WORKERS, backoff: 0 };
  const definitions = { a: queue.define("a", options), b: queue.define("b", options) };
  const reached = new Set<string>();

  const accepted = (write: Promise<void>) =>
    write.then(
      () => true,
      (error) => (error.code === "LEASE_LOST" ? false : Promise.reject(error)),
    );

  /** Takes one step on both sides, and gives both answers. */
  async function take(step, model: Model, claims: [ClaimedJob, Claim][]) {
    const job = model.jobs.at(-1 - (step.back % model.jobs.length));
    if (step.op === "enqueue") {
      const options = { priority: step.priority, delay: step.later ? "1h" : 0 };
      const { id } = await definitions[step.name].enqueue(db, null, options);
      return void model.enqueue(id, step.name, step.priority, step.later);
    }
    if (step.op === "claim") {
      const real = await definitions[step.name].claim(db, { limit: step.limit, lease: "1h" });
      const modelled = model.claim(step.name, step.limit);
      claims.push(...real.map((claimed, index) => [claimed, modelled[index]]));
      return [real.map(({ id }) => id), modelled.map(({ job }) => job.id)];
    }
    if (job && (step.op === "cancel" || step.op === "retry")) {
      return [await queue[step.op](db, job.id), model[step.op](job)];
    }
    if (claims.length === 0) return undefined;

    const [real, claim] = claims.at(-1 - (step.back % claims.length));
    if (step.op === "expire") {
      const running = and(eq(jobs.id, real.id), eq(jobs.status, "processing"));
      await db.update(jobs).set({ lockedUntil: sql`now()` }).where(running);
      return void model.expire(claim.job);
    }
    if (step.op === "fail") {
      const error = step.permanent ? new PermanentError("Never") : new Error("Not now");
      return [await accepted(queue.fail(db, real, error)), model.fail(claim, step.permanent)];
    }
    if (step.op === "snooze") {
      const batch = [{ id: real.id, token: real.lease.token, snooze: SNOOZES[step.until] }];
      return [(await release(db, tables, batch)).accepted[0], model.snooze(claim, step.until)];
    }
    return [await accepted(queue[step.op](db, real)), model[step.op](claim)];
  }

  async function compare(model: Model) {
    const stored = await db.query.jobs.findMany({
      orderBy: jobs.id,
      with: { attempts: { orderBy: jobAttempts.id, columns: { attempt: true, outcome: true } } },
    });
    expect(stored).toMatchObject(
      model.jobs.map(({ id, status, attempt, failures, lostWorkers, history, holder }) => ({
        ...{ id, status, attempt, failures, lostWorkers, attempts: history },
        lockedUntil: holder ? expect.any(Date) : null,
        finishedAt: holder || status === "pending" ? null : expect.any(Date),
      })),
    );
  }

  const sequences = fc.array(anyStep, { maxLength: 100, size: "max" });
  await fc.assert(
    fc.asyncProperty(sequences, async (steps) => {
      await db.delete(jobs);
      const model = new Model();
      const claims = [];
      for (const step of steps) {
        const answers = await take(step, model, claims);
        if (!answers) continue;
        expect(answers[0], step.op).toEqual(answers[1]);
        await compare(model);

        if (step.op !== "claim") reached.add(`${step.op} ${answers[0] ? "taken" : "refused"}`);
        if (model.jobs.some((job) => job.failures === MAX_ATTEMPTS)) reached.add("attempts spent");
        if (model.jobs.some((job) => job.lostWorkers === MAX_LOST_WORKERS)) reached.add("killer");
      }
    }),
    { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? 30) },
  );

  // Six writes, each both taken and refused, and both limits: the sequences are not trivial.
  expect(reached.size).toBe(6 * 2 + 2);
}, 600_000);
