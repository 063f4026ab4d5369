import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/pg-proxy";
import { type ConstructorOptions, fromDrizzle, type Job, PgBoss } from "pg-boss";
import { count, type Database, poolSize } from "./database.js";
import {
  type Handle,
  type Kind,
  type Payload,
  type System,
  TENANT_SLOTS,
  type Work,
} from "./system.js";
import { writeOrders } from "./write.js";

/** The peers always enqueue on pg. */
type PgTransaction = Parameters<Parameters<Database["transaction"]>[0]>[0];

/** How many fetch loops each name gets, and how many jobs each takes at once. */
type Batching = (work: Work) => { loops: number; batchSize: number };

// "exclusive" holds a key while its job is queued or running, as drizzle-jobs does.
const POLICIES: Partial<Record<Kind, string>> = { fifo: "key_strict_fifo", unique: "exclusive" };

async function start(options: ConstructorOptions): Promise<PgBoss> {
  const boss = new PgBoss(options);
  boss.on("error", console.error);
  return boss.start();
}

/** pg-boss hands over whole batches, so slow handlers need a limit to keep to `concurrency`. */
function limited(slots: number, handle: Handle): Handle {
  const waiting: (() => void)[] = [];
  let free = slots;
  return async (payload) => {
    if (free > 0) free--;
    else await new Promise<void>((resolve) => waiting.push(resolve));
    await handle(payload);
    const next = waiting.shift();
    if (next) next();
    else free++;
  };
}

function pgBoss(batching?: Batching): System {
  const notify = batching !== undefined;
  return {
    async client({ postgres, names, kind }, db) {
      const boss = await start({
        connectionString: postgres,
        max: db.$client.options.max,
        supervise: false,
        schedule: false,
      });
      const policy = POLICIES[kind] ?? "standard";
      for (const name of names) await boss.createQueue(name, { policy, notify });
      return {
        add: (name, payload, singletonKey) => boss.send(name, payload, { singletonKey }),
        addIn: (tx, name, payload) =>
          boss.send(name, payload, { db: fromDrizzle(tx as PgTransaction, sql) }),
        addMany: (name, payloads, keyOf) =>
          boss.insert(
            name,
            payloads.map((data) => ({
              data,
              singletonKey: keyOf?.(data),
              ...(data.tenant && { group: { id: data.tenant } }),
            })),
          ),
        active: () => count(db, sql`pgboss.job where state = 'active'`),
        remaining: () => count(db, sql`pgboss.job where state <> 'completed'`),
        close: () => boss.stop(),
      };
    },

    async worker({ postgres, names, kind }, work, handle) {
      const { concurrency, write, sleep } = work;
      const boss = await start({
        connectionString: postgres,
        useListenNotify: notify,
        max: poolSize(work),
      });
      const run = sleep ? limited(concurrency, handle) : handle;
      const runAll = (jobs: Job<Payload>[]) => Promise.all(jobs.map((job) => run(job.data)));

      async function startLoop(name: string, batchSize: number): Promise<void> {
        const options = {
          batchSize,
          burstWhenBatchFull: true,
          pollingIntervalSeconds: 0.5,
          notifyPollingIntervalSeconds: 0.5,
          ...(kind === "tenants" && { groupConcurrency: TENANT_SLOTS }),
        };
        // Bursting ends at a short batch and ignores batches of one. A nudge skips the pause.
        const id: string = write
          ? await boss.work(
              name,
              { ...options, transactional: true },
              async (jobs: Job<Payload>[], tx) => {
                // Through Drizzle, so that the write costs what it does in drizzle-jobs.
                const db = drizzle((text, values) => tx.executeSql(text, values));
                await writeOrders(
                  db,
                  jobs.map((job) => job.data),
                  write,
                  handle,
                );
                boss.notifyWorker(id);
              },
            )
          : await boss.work<Payload>(name, options, async (jobs) => {
              await runAll(jobs);
              boss.notifyWorker(id);
            });
      }

      function startName(name: string): Promise<unknown> {
        if (!batching) {
          return boss.work<Payload>(name, { localConcurrency: concurrency }, async (jobs) => {
            await runAll(jobs);
          });
        }
        const { loops, batchSize } = batching(work);
        return Promise.all(Array.from({ length: loops }, () => startLoop(name, batchSize)));
      }

      return () => Promise.all(names.map(startName));
    },
  };
}

export const defaults = pgBoss();
export const single = pgBoss(({ concurrency }) => ({ loops: concurrency, batchSize: 1 }));
export const slots = pgBoss(({ concurrency }) => ({ loops: 1, batchSize: concurrency }));
export const thousand = pgBoss(() => ({ loops: 1, batchSize: 1000 }));
export const tuned = pgBoss(({ sleep, batch }) => {
  if (batch) return { loops: 4, batchSize: batch };
  return sleep ? { loops: 1, batchSize: 250 } : { loops: 2, batchSize: 500 };
});
