import { sql } from "drizzle-orm";
import { Logger, makeWorkerUtils, run, type Task } from "graphile-worker";
import { count } from "./database.js";
import type { Payload, System, Work } from "./system.js";

const logger = new Logger(() => (level, message) => {
  if (level === "error") console.error(message);
});

function graphile(settings: (work: Work, fifo: boolean) => GraphileConfig.WorkerOptions): System {
  return {
    async client({ postgres }, db) {
      const maxPoolSize = db.$client.options.max;
      const utils = await makeWorkerUtils({ connectionString: postgres, logger, maxPoolSize });
      await utils.migrate();
      return {
        add: (name, payload, jobKey) => utils.addJob(name, payload, { jobKey }),
        addIn: (tx, name, payload) =>
          tx.execute(
            sql`select id from graphile_worker.add_job(${name}, ${JSON.stringify(payload)}::json)`,
          ),
        addMany: (identifier, payloads, keyOf) =>
          utils.addJobs(
            payloads.map((payload) => ({ identifier, payload, queueName: keyOf?.(payload) })),
          ),
        active: () => count(db, sql`graphile_worker._private_jobs where locked_at is not null`),
        // It deletes a job to complete it.
        remaining: () => count(db, sql`graphile_worker._private_jobs`),
        close: async () => utils.release(),
      };
    },

    async worker({ postgres, names, kind }, work, handle) {
      const task: Task = async (payload) => handle(payload as Payload);
      const taskList = Object.fromEntries(names.map((name) => [name, task]));
      const worker = {
        connectionString: postgres,
        concurrentJobs: work.concurrency,
        ...settings(work, kind === "fifo"),
      };
      return () => run({ taskList, logger, crontab: "", preset: { worker } });
    },
  };
}

export const defaults = graphile(() => ({}));

/** The settings of its performance page, with a longer local queue where there are more slots. */
export const tuned = graphile(({ concurrency }, fifo) => ({
  maxPoolSize: 25,
  localQueue: { size: Math.max(500, 5 * concurrency) },
  completeJobBatchDelay: 0,
  failJobBatchDelay: 0,
  // Keys make for short batches, and after one the local queue waits for its next poll.
  ...(fifo && { pollInterval: 1 }),
}));
