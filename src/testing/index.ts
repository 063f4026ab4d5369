// The entry `drizzle-jobs/testing`: helpers for an app's tests, which inspect enqueued jobs, run
// one handler, and move the queue's clock.

import { sql } from "drizzle-orm";
import { ownSpec, registryOf } from "../core/define/registry.js";
import type { Spec } from "../core/hooks.js";
import type { Queue } from "../create-queue.js";
import { execute } from "../db/execute.js";
import { checkHandle, type Database, isTransaction } from "../db/handle.js";
import { JobsError } from "../errors.js";
import { handleBatch, MAX_BATCH_SIZE } from "../features/batches/index.js";
import { checkFunction, wholeNumber } from "../options.js";
import type { Handler } from "../types/job.js";
import { Clock } from "./clock.js";
import { assertCount, enqueued } from "./enqueued.js";
import { runAlone } from "./run.js";
import type { RunOptions, SeenFailure, TestQueue } from "./types.js";

export type {
  EnqueuedJob,
  PartOf,
  RunOptions,
  RunOutcome,
  SeenFailure,
  TestQueue,
} from "./types.js";

/** Creates the test helpers for `queue` on `db`. The queue's clock starts at the real time. */
export function testQueue<Tx>(queue: Pick<Queue, "cancel">, db: Database<Tx>): TestQueue<Tx> {
  const registry = registryOf("testQueue", queue);
  checkHandle("testQueue", db);
  const { tables } = registry.settings;
  const clock = new Clock(db, registry);

  const own = (where: string, definition: unknown): Spec =>
    ownSpec(`${where}: the first argument`, tables, definition);

  const runnable = (method: string, definition: unknown, handler: unknown): Spec => {
    if (isTransaction(db)) {
      throw new JobsError("INVALID_OPTION", `${method}: give testQueue() a \`db\`, not a \`tx\`.`);
    }
    const spec = own(method, definition);
    checkFunction(`${method} of "${spec.name}": the handler`, handler);
    return spec;
  };

  const helpers: TestQueue = {
    enqueued: async (...given: unknown[]) =>
      enqueued(db, tables, given.length > 0 ? own("enqueued", given[0]).name : undefined),

    async assertEnqueued(definition, payload) {
      const [job] = await assertCount(db, own("assertEnqueued", definition), payload, 1);
      return job as never;
    },
    async assertNotEnqueued(definition, payload) {
      await assertCount(db, own("assertNotEnqueued", definition), payload, 0);
    },

    async run(definition: unknown, handler: unknown, payload?: unknown, options?: RunOptions) {
      const spec = runnable("run", definition, handler);
      return (await runAlone(db, spec, handler as Handler, [payload], options))[0] as never;
    },
    async runBatch(definition: unknown, handler: unknown, payloads: unknown, options?: RunOptions) {
      const spec = runnable("runBatch", definition, handler);
      const where = `runBatch of "${spec.name}"`;
      if (!Array.isArray(payloads))
        throw new JobsError("INVALID_PAYLOAD", `${where}: the payloads must be an array.`);
      wholeNumber(`${where}: the number of payloads`, payloads.length, 1, MAX_BATCH_SIZE);
      const shared = handleBatch.read(where, spec, handler as never, {});
      return runAlone(db, spec, shared, payloads, options) as never;
    },

    async advance(time, worker) {
      if (worker !== undefined) checkFunction("advance: worker.drain", worker?.drain);
      const failures: SeenFailure[] = [];
      const listeners = (["retrying", "failed"] as const).map((status) => {
        const note = ({ id, name, attempt, error }: Omit<SeenFailure, "status">): void =>
          void failures.push({ id, name, attempt, status, error });
        return [status, note] as const;
      });
      // `on` and `off` may be missing, because a test may pass an object that has only `drain`.
      for (const [status, note] of listeners) worker?.on?.(status, note);
      try {
        await clock.advance(time, worker);
      } finally {
        for (const [status, note] of listeners) worker?.off?.(status, note);
      }
      return failures;
    },
    now: async () => new Date(await clock.now()),

    async reset() {
      clock.restore();
      // Attempts, steps and messages are deleted with their jobs.
      const { jobSchedules, jobs, jobLimits, jobParks, jobWorkers, jobReceipts } = tables;
      for (const table of [jobSchedules, jobs, jobLimits, jobParks, jobWorkers, jobReceipts]) {
        await execute(db, sql`delete from ${table}`);
      }
    },
  };
  return helpers as TestQueue<Tx>;
}
