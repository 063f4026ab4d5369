import { PermanentError } from "drizzle-jobs";
import { eq } from "drizzle-orm";
import fc from "fast-check";
import { expect, test } from "vitest";
import { jobs } from "../../examples/shop/schema.js";
import { unfinished } from "../support/jobs.js";
import { range } from "../support/queue-checks.js";
import { openShop } from "../support/shop.js";

const maybe = (...values: string[]) =>
  fc.option(fc.constantFrom(...values), { nil: undefined, freq: 2 });

const flows = fc.array(
  fc.record({
    name: fc.constantFrom("plain", "limited"),
    tenant: fc.constantFrom("a", "b"),
    fifoKey: maybe("x", "y", "z"),
    uniqueKey: maybe("u", "v", "w", "x", "y", "z"),
    priority: fc.nat(2),
    parents: fc.array(fc.nat(), { maxLength: 3 }),
    trouble: fc.constantFrom("none", "none", "throw", "snooze", "fail for good"),
  }),
  { minLength: 10, maxLength: 30 },
);

test("random flows of keys, limits, parents and steps keep every promise, and finish", async () => {
  const { db, queue, worker } = await openShop();
  const definitions = {
    plain: queue.define("plain", { backoff: 0 }),
    limited: queue.define("limited", {
      backoff: 0,
      limit: { concurrency: 3 },
      keyLimit: { key: (payload) => payload.tenant, concurrency: 2 },
    }),
  };

  const property = fc.asyncProperty(flows, async (flow) => {
    const plan = new Map();
    for (const { parents, fifoKey, uniqueKey, priority, ...payload } of flow) {
      const earlier = [...plan.keys()];
      const dependsOn = earlier.length > 0 ? parents.map((n) => earlier[n % earlier.length]) : [];
      const options = { fifoKey, uniqueKey, priority, dependsOn, blockOnFailure: fifoKey && true };
      const { id, duplicate } = await definitions[payload.name].enqueue(db, payload, options);
      const twin = [...plan.values()].find(
        (job) => uniqueKey && job.uniqueKey === uniqueKey && job.name === payload.name,
      );
      expect(duplicate ? id : undefined).toBe(twin?.id);
      if (!duplicate) plan.set(id, { id, ...payload, ...options });
    }

    const [done, running, troubled] = [new Set(), new Set(), new Set()];
    const [steps, broken] = [[], []];
    const handler = async (job) => {
      const own = plan.get(job.id);
      running.add(own);
      const limited = [...running].filter(({ name }) => name === "limited");
      const ahead = [...plan.values()].filter(
        ({ id, fifoKey }) => fifoKey && fifoKey === own.fifoKey && id < own.id,
      );
      if (!own.dependsOn.every((id) => done.has(id))) broken.push(["parents", own]);
      if (!ahead.every(({ id }) => done.has(id))) broken.push(["order", own]);
      if (limited.length > 3) broken.push(["limit", own]);
      if (limited.filter(({ tenant }) => tenant === own.tenant).length > 2)
        broken.push(["keyLimit", own]);

      await job.step("once", () => steps.push(job.id));
      running.delete(own);
      const trouble = troubled.has(own) ? "none" : own.trouble;
      troubled.add(own);
      if (trouble === "snooze") return job.snooze(0);
      if (trouble !== "none")
        throw trouble === "throw" ? new Error("No") : new PermanentError("No");
      done.add(job.id);
    };
    const workers = range(3).map(() =>
      worker({ concurrency: 3, logger: false })
        .on("error", ({ error }) => broken.push(error))
        .handle(definitions.plain, handler)
        .handle(definitions.limited, handler),
    );
    do {
      await Promise.all(workers.map((one) => one.drain()));
      // Drains skip the rows that others have locked, so only one that runs alone is sure to leave nothing due.
      await workers[0].drain();
    } while ((await queue.retry(db, eq(jobs.status, "failed"))) > 0);

    expect(broken).toEqual([]);
    expect(await unfinished(db)).toBe(0);
    expect(steps.sort((a, b) => a - b)).toEqual([...plan.keys()]);
    expect(done.size).toBe(plan.size);
  });
  await fc.assert(property, { seed: 5, numRuns: 12, endOnFailure: true });
}, 180_000);
