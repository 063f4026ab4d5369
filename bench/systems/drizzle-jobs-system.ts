import type { StandardSchemaV1 } from "@standard-schema/spec";
import { sql } from "drizzle-orm";
import { pacedChunks } from "./chunks.js";
import { count, type Driver, pg, poolSize } from "./database.js";
import type { ShopQueue } from "./drizzle-jobs.js";
import { roundTrips } from "./round-trips.js";
import { runSteps } from "./steps.js";
import {
  type Kind,
  type Payload,
  type Place,
  SCARCE_SLOTS,
  type System,
  TENANT_SLOTS,
  UNREACHED,
} from "./system.js";
import { writeOrders } from "./write.js";

const LIMITS: Partial<Record<Kind, object>> = {
  limited: { limit: { concurrency: UNREACHED, rate: { max: UNREACHED, per: "1s" } } },
  scarce: { limit: { concurrency: SCARCE_SLOTS } },
  tenants: { keyLimit: { key: ({ tenant }: Payload) => tenant, concurrency: TENANT_SLOTS } },
};

/** A result is kept only with a schema. The peers check none, so this one lets all through. */
const NUMBER: StandardSchemaV1<number> = {
  "~standard": { version: 1, vendor: "bench", validate: (value) => ({ value: value as number }) },
};

/** drizzle-jobs as a system. Every definition gets `options`. */
export function drizzleJobs(
  createQueue: () => ShopQueue,
  options: object = {},
  driver: Driver = pg,
): System {
  function define({ names, kind }: Place) {
    const queue = createQueue();
    const all = { ...options, ...LIMITS[kind] };
    const definitions = new Map(names.map((name) => [name, queue.define<Payload>(name, all)]));
    const named = (name: string) => {
      const definition = definitions.get(name);
      if (!definition) throw new Error(`This run has no job named "${name}".`);
      return definition;
    };
    return { queue, named };
  }

  return {
    async client(place, observer) {
      const { named } = define(place);
      const { db, close } = driver(place.postgres, observer.$client.options.max);
      return {
        db,
        close,
        add: (name, payload, uniqueKey) =>
          named(name).enqueue(db, payload, uniqueKey ? { uniqueKey } : undefined),
        addIn: (tx, name, payload) => named(name).enqueue(tx, payload),
        addMany: (name, payloads, keyOf) =>
          named(name).enqueueMany(db, payloads, keyOf && ((job) => ({ fifoKey: keyOf(job) }))),
        async addChain(name, payloads) {
          let dependsOn: number[] = [];
          for (const payload of payloads) {
            dependsOn = [(await named(name).enqueue(db, payload, { dependsOn })).id];
          }
        },
        active: () => count(observer, sql`jobs where status = 'processing'`),
        remaining: () => count(observer, sql`jobs where status <> 'completed' and name <> 'child'`),
        checkpoints: () => count(observer, sql`job_steps where status = 'completed'`),
        progressed: () => count(observer, sql`jobs where progress is not null`),
      };
    },

    async worker(place, work, handle) {
      const { concurrency, write, batch: size, steps, progress, chunks, hold } = work;
      const { queue, named } = define(place);
      const { db } = driver(place.postgres, poolSize(work));
      const worker = queue.worker(db, {
        ...(!size && { concurrency }),
        ...(hold && { lease: "1h" }),
      });
      for (const definition of place.names.map(named)) {
        if (write && size) {
          worker.handleBatch(
            definition,
            (batch) => {
              const payloads = batch.jobs.map((job) => job.payload);
              return batch.complete((tx) => writeOrders(tx, payloads, write, handle));
            },
            { size },
          );
        } else if (write) {
          worker.handle(definition, async (job) => {
            await job.complete((tx) => writeOrders(tx, [job.payload], write, handle));
          });
        } else if (work.waits) {
          const answer = queue.message<number>("answer");
          const child = queue.define("child", { payload: NUMBER, result: NUMBER });
          worker.handle(child, ({ payload }) => payload + 1);
          worker.handle(definition, async (job) => {
            await roundTrips(
              job.payload,
              {
                sleep: (ms) => job.sleep("pause", ms),
                step: (ask) => job.step("ask", ask),
                receive: async () => (await job.receive("answer", answer)).data,
                call: (n) => job.call("child", child, n),
              },
              (n) => answer.send(db, job.id, n),
            );
            return handle(job.payload);
          });
        } else {
          worker.handle(definition, async (job) => {
            if (steps) await runSteps(steps, (name, step) => job.step(name, step));
            if (chunks) await job.stream("answer", () => pacedChunks(chunks, job.payload.n));
            if (progress) await job.progress({ percent: 50 });
            return handle(job.payload);
          });
        }
      }
      return () => worker.start();
    },
  };
}
