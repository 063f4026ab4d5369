import { setImmediate, setTimeout } from "node:timers/promises";
import { eq, inArray } from "drizzle-orm";
import fc from "fast-check";
import { expect } from "vitest";
import { jobs, orders } from "../../examples/shop/schema.js";
import { allJobs, range } from "../support/queue-checks.js";
import { openShop, postgresTest } from "../support/shop.js";

const JOBS = 300;
const step = fc.constantFrom("throw", "snooze", "wait", "yield", "roll back");
const script = fc.array(step, { maxLength: 3 });
const meddling = fc.tuple(fc.constantFrom("cancel", "retry", "restart"), fc.nat(JOBS - 1));

postgresTest.for([1, 2])(
  "amid cancels, retries and restarts, each job's writes commit exactly once (seed %i)",
  async (seed) => {
    const { db, queue, worker } = await openShop({ max: 20 });
    const scripts = fc.sample(script, { seed, numRuns: JOBS });
    const definitions = ["a", "b", "c"].map((name) => queue.define<number>(name, { backoff: 0 }));
    const workers = [1, 3, 8].map((concurrency) => worker({ concurrency, pollInterval: 50 }));
    const errors: unknown[] = [];

    for (const [place, definition] of definitions.entries()) {
      const own = range(JOBS).filter((n) => n % 3 === place);
      await definition.enqueueMany(db, own, (n) => ({ priority: n % 4 }));
      for (const each of workers) {
        each.handle(definition, async (job) => {
          const next = scripts[job.payload].shift();
          if (next === "throw") throw new Error("Scripted");
          if (next === "snooze") return job.snooze(0);
          await (next === "wait" ? setTimeout(30) : setImmediate());
          return job.complete(async (tx) => {
            await tx.insert(orders).values({ customer: job.name, totalCents: job.payload });
            if (next === "roll back") tx.rollback();
          });
        });
      }
    }
    await Promise.all(workers.map((each) => each.on("error", (e) => errors.push(e)).start()));

    const running = db.select({ id: jobs.id }).from(jobs).where(eq(jobs.status, "processing"));
    for (const [action, n] of fc.sample(meddling, { seed, numRuns: 40 })) {
      if (action === "cancel") await queue.cancel(db, inArray(jobs.id, running));
      else if (action === "retry") await queue.retry(db, eq(jobs.name, definitions[n % 3].name));
      else await workers[n % 3].stop({ grace: n % 20 }).then(() => workers[n % 3].start());
    }
    await Promise.all(workers.map((each) => each.stop()));
    expect(await db.$count(jobs, eq(jobs.status, "processing"))).toBe(0);
    await queue.retry(db, eq(jobs.status, "cancelled"));
    await workers[2].drain();

    expect((await allJobs(db)).filter((job) => job.status !== "completed")).toEqual([]);
    const written = await db.select().from(orders).orderBy(orders.totalCents);
    expect(written.map((order) => order.totalCents)).toEqual(range(JOBS));
    expect(errors).toEqual([]);
  },
);
